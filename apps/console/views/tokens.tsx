import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { type Result, SCOPES, type TokenInfo } from "../../../packages/wire/calls.ts";
import { Form, type FormFields, NumberField, TextField } from "../parts/form.tsx";
import { getPage, PagedTable, usePaging } from "../parts/paging.tsx";
import type { TableColumn } from "../parts/table.tsx";
import { Card, Chips, Name } from "../parts/text.tsx";
import { path } from "../state/api.ts";
import { dateTime } from "../state/format.ts";
import { usePolled } from "../state/polling.ts";
import { useSession } from "../state/session.ts";

const DAY_MS = 86_400_000;
const EMPTY = "No tokens yet.";

const COLUMNS: TableColumn<TokenInfo>[] = [
  { title: "Id", kind: "unbroken", cell: ({ id }) => <code>{id}</code> },
  { title: "Scopes", cell: ({ scopes }) => <Chips of={scopes} /> },
  { title: "Book prefix", cell: ({ bookPrefix }) => (bookPrefix ? <Name of={bookPrefix} /> : "all books") },
  { title: "Expires", kind: "unbroken", cell: ({ expiresAt }) => (expiresAt ? dateTime(expiresAt) : "never") },
  { title: "Created", kind: "unbroken", cell: ({ createdAt }) => dateTime(createdAt) },
];

export function TokensView({ tenant }: { tenant: string }): JSX.Element {
  const { api } = useSession();
  const paging = usePaging();
  const { query } = paging;
  const route = (): string => path`tenants/${tenant}/tokens`;
  const list = usePolled((get) => getPage<TokenInfo>(get, route(), "tokens", query), [query]);

  async function create(fields: FormFields): Promise<JSX.Element> {
    const lifeMs = fields.whole("days", DAY_MS);
    const { token } = await api.send<Result<"token.create">>("POST", route(), {
      scopes: fields.all("scopes"),
      bookPrefix: fields.text("bookPrefix"),
      expiresAt: lifeMs === undefined ? undefined : new Date(Date.now() + lifeMs).toISOString(),
    });
    list.refresh();
    return <Secret token={token} />;
  }

  return (
    <>
      <Card title="Tokens">
        <PagedTable label="Tokens" from={list} paging={paging} columns={COLUMNS} keyOf={({ id }) => id} empty={EMPTY} />
      </Card>
      <Card title="New token">
        <Form action="Create token" submit={create}>
          <fieldset>
            <legend>Scopes</legend>
            {SCOPES.map((scope) => (
              <label class="choice">
                <input type="checkbox" name="scopes" value={scope} defaultChecked={scope === "read"} />
                {scope}
              </label>
            ))}
          </fieldset>
          <TextField label="Book prefix" name="bookPrefix" placeholder="optional" />
          <NumberField label="Expires in, days" name="days" placeholder="optional" />
        </Form>
      </Card>
    </>
  );
}

function Secret({ token }: { token: string }): JSX.Element {
  const [isHidden, setIsHidden] = useState(false);
  return (
    <div class="notice good fields">
      {!isHidden && (
        <label class="field secret">
          The new token. Copy it now: it is shown only once.
          <input readOnly value={token} onFocus={(event) => event.currentTarget.select()} />
        </label>
      )}
      <button type="button" aria-disabled={isHidden} onClick={() => setIsHidden(true)}>
        {isHidden ? "Hidden" : "Hide"}
      </button>
    </div>
  );
}
