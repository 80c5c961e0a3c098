/** Lists and revokes a tenant's tokens, and the admin's service tokens and admin tokens. */
import type { JSX } from "preact";
import { Action } from "../../parts/action.tsx";
import type { FormFields } from "../../parts/form.tsx";
import { getPage, PagedTable, usePaging } from "../../parts/paging.tsx";
import type { TableColumn } from "../../parts/table.tsx";
import { Card, Heading, Name } from "../../parts/text.tsx";
import { Facts } from "../../parts/tiles.tsx";
import { path, withQuery } from "../../state/api.ts";
import { dateTime, NONE } from "../../state/format.ts";
import { usePolled } from "../../state/polling.ts";
import { useSession } from "../../state/session.ts";
import { ActorName } from "./actor.tsx";
import { allowedBy, expiryOf, type Token, TokenFacts } from "./limits.tsx";
import { NewToken } from "./new-token.tsx";

const EMPTY = "No tokens yet.";

export function TokensView({ tenant }: { tenant: string }): JSX.Element {
  return <Tokens route={path`tenants/${tenant}/tokens`} isOfTenant />;
}

export function AccessView(): JSX.Element {
  return (
    <>
      <Heading title="Access">
        Admin tokens for operators, and service tokens for programs that work across tenants. A tenant's own are on its
        page. The first admin token is not listed, and cannot be revoked.
      </Heading>
      <Tokens route="tokens" isOfTenant={false} />
    </>
  );
}

function Tokens({ route, isOfTenant }: { route: string; isOfTenant: boolean }): JSX.Element {
  const paging = usePaging();
  const { after, limit } = paging.query;
  const list = usePolled((get) => getPage<Token>(get, route, "tokens", { after, limit }), [after]);
  const columns: TableColumn<Token>[] = [
    { title: "Name", cell: ({ name }) => <Name of={name ?? NONE} /> },
    { title: "Id", kind: "unbroken", cell: ({ id }) => <code>{id}</code> },
    { title: "Allows", kind: "wide", cell: (token) => <Facts of={allowedBy(token)} /> },
    { title: "Expires", kind: "unbroken", cell: expiryOf },
    { title: "Created", kind: "unbroken", cell: (token) => <Origin of={token} /> },
    { title: "Actions", kind: "buttons", cell: (token) => <Revoke route={route} token={token} /> },
  ];
  return (
    <>
      <Card title="Tokens">
        <PagedTable label="Tokens" from={list} paging={paging} columns={columns} keyOf={({ id }) => id} empty={EMPTY} />
      </Card>
      <NewToken route={route} isOfTenant={isOfTenant} rowsAbove={list.value?.rows.length} />
    </>
  );
}

function Origin({ of: { createdAt, createdBy } }: { of: Token }): JSX.Element {
  return (
    <>
      {dateTime(createdAt)}
      {createdBy && (
        <div>
          by <ActorName of={createdBy} />
        </div>
      )}
    </>
  );
}

function Revoke({ route, token }: { route: string; token: Token }): JSX.Element {
  const { api } = useSession();
  const { id } = token;

  async function revoke(fields: FormFields): Promise<string> {
    const cascade = fields.text("cascade");
    await api.send("DELETE", withQuery(route + path`/${id}`, { cascade }));
    return `The token ${id} was revoked${cascade ? ", with the tokens that it made" : ""}.`;
  }

  const ask = { title: `Revoke the token ${id}?`, confirm: "Revoke token", isDestructive: true };
  return (
    <Action label="Revoke" subject={id} ask={ask} run={revoke}>
      <TokenFacts of={token} />
      <p>Whatever uses it loses its access at once. This cannot be undone.</p>
      <div>
        <label class="choice">
          <input type="checkbox" name="cascade" value="true" />
          Also revoke the tokens that it made
        </label>
        <p class="hint">
          That includes those that they made{token.admin && ", in every tenant"}. Choose it if the secret has leaked.
        </p>
      </div>
    </Action>
  );
}
