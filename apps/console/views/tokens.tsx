/** A tenant's tokens, and the admin's service tokens. */
import type { JSX } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { type Access, type Result, SCOPES, type ServiceTokenInfo } from "../../../packages/wire/calls.ts";
import { invalid } from "../../../packages/wire/errors.ts";
import { Action } from "../parts/action.tsx";
import { CopyButton } from "../parts/copy.tsx";
import { Form, type FormFields, NumberField, TextField } from "../parts/form.tsx";
import { getPage, PagedTable, usePaging } from "../parts/paging.tsx";
import type { TableColumn } from "../parts/table.tsx";
import { Card, Chips, Heading, Name } from "../parts/text.tsx";
import { Facts } from "../parts/tiles.tsx";
import { path } from "../state/api.ts";
import { dateTime, NONE } from "../state/format.ts";
import { usePolled } from "../state/polling.ts";
import { useSession } from "../state/session.ts";
import { isRepeatedClick } from "../state/submission.ts";

type Token = ServiceTokenInfo;
type TokensProps = { route: string; isOfServices: boolean };

const DAY_MS = 86_400_000;
const MAX_DAYS = 36_500;
const EMPTY = "No tokens yet.";

const booksOf = ({ bookPrefix }: Access): JSX.Element | string => (bookPrefix ? <Name of={bookPrefix} /> : "all books");
const tenantsOf = ({ tenantPrefix }: Access): JSX.Element | string =>
  tenantPrefix ? <Name of={tenantPrefix} /> : "all tenants";
const expiryOf = ({ expiresAt }: Token): string => (expiresAt ? dateTime(expiresAt) : "never");

const SERVICE_COLUMNS: TableColumn<Token>[] = [
  { title: "Name", cell: ({ name }) => <Name of={name ?? NONE} /> },
  { title: "Tenant prefix", cell: tenantsOf },
];

export function TokensView({ tenant }: { tenant: string }): JSX.Element {
  return <Tokens route={path`tenants/${tenant}/tokens`} isOfServices={false} />;
}

export function ServiceTokensView(): JSX.Element {
  return (
    <>
      <Heading title="Access">
        Service tokens, for programs that work across tenants. A tenant's own are on its page.
      </Heading>
      <Tokens route="tokens" isOfServices />
    </>
  );
}

/** What the signed-in token may do. */
export function OwnAccess(): JSX.Element {
  const { access } = useSession().may;
  return (
    <Card title="Your token">
      <Facts of={{ Scopes: <Chips of={access.scopes} />, "Book prefix": booksOf(access) }} />
      <p class="hint">The console shows only what this token may see and do.</p>
    </Card>
  );
}

function Tokens(props: TokensProps): JSX.Element {
  const { route, isOfServices } = props;
  const paging = usePaging();
  const { after, limit } = paging.query;
  const list = usePolled((get) => getPage<Token>(get, route, "tokens", { after, limit }), [after]);
  const columns: TableColumn<Token>[] = [
    { title: "Id", kind: "unbroken", cell: ({ id }) => <code>{id}</code> },
    ...(isOfServices ? SERVICE_COLUMNS : []),
    { title: "Scopes", cell: ({ scopes }) => <Chips of={scopes} /> },
    { title: "Book prefix", cell: booksOf },
    { title: "Expires", kind: "unbroken", cell: expiryOf },
    { title: "Created", kind: "unbroken", cell: ({ createdAt }) => dateTime(createdAt) },
    { title: "Actions", kind: "buttons", cell: (token) => <Revoke {...props} token={token} /> },
  ];
  return (
    <>
      <Card title="Tokens">
        <PagedTable label="Tokens" from={list} paging={paging} columns={columns} keyOf={({ id }) => id} empty={EMPTY} />
      </Card>
      <NewToken {...props} rowsAbove={list.value?.rows.length} />
    </>
  );
}

function Allows({ token, isOfServices }: { token: Token; isOfServices: boolean }): JSX.Element {
  const facts = {
    Name: token.name !== undefined && <Name of={token.name} />,
    Scopes: <Chips of={token.scopes} />,
    "Tenant prefix": isOfServices && tenantsOf(token),
    "Book prefix": booksOf(token),
    Expires: expiryOf(token),
  };
  return <Facts of={facts} />;
}

function Revoke({ route, isOfServices, token }: TokensProps & { token: Token }): JSX.Element {
  const { api } = useSession();
  const { id } = token;

  async function revoke(): Promise<string> {
    await api.send("DELETE", route + path`/${id}`);
    return `The token ${id} was revoked.`;
  }

  const ask = { title: `Revoke the token ${id}?`, confirm: "Revoke token", isDestructive: true };
  return (
    <Action label="Revoke" subject={id} ask={ask} run={revoke}>
      <Allows token={token} isOfServices={isOfServices} />
      <p>Whatever uses it loses its access at once. This cannot be undone.</p>
    </Action>
  );
}

function NewToken({ route, isOfServices, rowsAbove }: TokensProps & { rowsAbove: number | undefined }): JSX.Element {
  const { api, may } = useSession();
  const [made, setMade] = useState<{ asked: string; token: Result<"token.create"> } | undefined>(undefined);
  const secret = useRef<HTMLDivElement>(null);
  const offered = SCOPES.filter((scope) => (scope === "read" ? may.to("read") : may.access.scopes.includes(scope)));

  // The new token's row comes a moment after its secret, and pushes that down.
  useLayoutEffect(() => {
    secret.current?.scrollIntoView({ block: "nearest" });
  }, [made, rowsAbove]);

  async function create(fields: FormFields): Promise<undefined> {
    const lifeMs = fields.whole("days", DAY_MS);
    if (lifeMs !== undefined && (lifeMs < 1000 || lifeMs > MAX_DAYS * DAY_MS))
      throw invalid("“Expires in”", `must be more than 0 and at most ${MAX_DAYS} days, or empty`);
    const settings = {
      name: fields.text("name"),
      scopes: fields.all("scopes"),
      tenantPrefix: fields.text("tenantPrefix"),
      bookPrefix: fields.text("bookPrefix"),
    };
    // Pressing again must not replace a secret that has not been copied yet.
    const asked = JSON.stringify([settings, lifeMs]);
    if (made?.asked === asked) return;
    const expiresAt = lifeMs === undefined ? undefined : new Date(api.now() + lifeMs).toISOString();
    setMade({ asked, token: await api.send("POST", route, { ...settings, expiresAt }) });
  }

  return (
    <Card title="New token">
      <Form action="Create token" submit={create} isKept>
        <fieldset>
          <legend>Scopes</legend>
          {offered.map((scope) => (
            <label class="choice">
              <input type="checkbox" name="scopes" value={scope} defaultChecked={scope === "read"} />
              {scope}
            </label>
          ))}
        </fieldset>
        {isOfServices && <TextField label="Name" name="name" placeholder="optional" />}
        {isOfServices && <TextField label="Tenant prefix" name="tenantPrefix" placeholder="optional" />}
        <TextField label="Book prefix" name="bookPrefix" placeholder={may.access.bookPrefix ?? "optional"} />
        <NumberField label="Expires in, days" name="days" placeholder="optional" />
      </Form>
      {made && (
        <div ref={secret} role="status" class="notice good new-secret">
          <Secret of={made.token.token} onHide={() => setMade(undefined)} />
          <Allows token={made.token} isOfServices={isOfServices} />
        </div>
      )}
    </Card>
  );
}

function Secret({ of, onHide }: { of: string; onHide: () => void }): JSX.Element {
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => input.current!.focus({ preventScroll: true }), [of]);
  return (
    <div class="fields">
      <label class="field secret">
        The new token. Copy it now: it is shown only once.
        <input ref={input} readOnly value={of} onFocus={(event) => event.currentTarget.select()} />
      </label>
      <CopyButton text={() => of} />
      <button type="button" onClick={(event) => isRepeatedClick(event) || onHide()}>
        Hide
      </button>
    </div>
  );
}
