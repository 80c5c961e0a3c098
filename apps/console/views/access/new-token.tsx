/** Makes a token, and shows its secret once. */
import type { JSX } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { type Result, SCOPES } from "../../../../packages/wire/calls.ts";
import { invalid } from "../../../../packages/wire/errors.ts";
import { CopyButton } from "../../parts/copy.tsx";
import { Form, type FormFields, LinesField, NumberField, TextField } from "../../parts/form.tsx";
import { Card } from "../../parts/text.tsx";
import { useSession } from "../../state/session.ts";
import { isRepeatedClick } from "../../state/submission.ts";
import { TokenFacts } from "./limits.tsx";

type NewTokenProps = { route: string; isOfTenant: boolean; rowsAbove: number | undefined };

const DAY_MS = 86_400_000;
const MAX_DAYS = 36_500;

export function NewToken({ route, isOfTenant, rowsAbove }: NewTokenProps): JSX.Element {
  const { api } = useSession();
  const [made, setMade] = useState<{ asked: string; token: Result<"token.create"> } | undefined>(undefined);
  const [isAdmin, setIsAdmin] = useState(false);
  const secret = useRef<HTMLDivElement>(null);

  // The new token's row comes a moment after its secret, and pushes that down.
  useLayoutEffect(() => {
    secret.current?.scrollIntoView({ block: "nearest" });
  }, [made, rowsAbove]);

  async function create(fields: FormFields): Promise<undefined> {
    const lifeMs = fields.whole("days", DAY_MS);
    if (lifeMs !== undefined && (lifeMs < 1000 || lifeMs > MAX_DAYS * DAY_MS))
      throw invalid("“Expires in”", `must be more than 0 and at most ${MAX_DAYS} days, or empty`);
    const settings = isAdmin
      ? { name: fields.name("name"), admin: true }
      : {
          name: fields.text("name"),
          scopes: fields.all("scopes"),
          tenantPrefix: fields.text("tenantPrefix"),
          bookPrefix: fields.text("bookPrefix"),
          books: fields.lines("books"),
          tags: fields.lines("tags"),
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
        {!isOfTenant && (
          <label class="field">
            Kind
            <select onChange={(event) => setIsAdmin(event.currentTarget.value === "admin")}>
              <option value="service">Service token</option>
              <option value="admin">Admin token</option>
            </select>
          </label>
        )}
        <TextField label="Name" name="name" placeholder={isAdmin ? "whose it is" : "optional"} required={isAdmin} />
        <NumberField label="Expires in, days" name="days" placeholder="optional" />
        {isAdmin ? (
          <p class="fields hint">An admin token can do everything. The audit trail shows its name.</p>
        ) : (
          <LimitFields isOfTenant={isOfTenant} />
        )}
      </Form>
      {made && (
        <div ref={secret} role="status" class="notice good new-secret">
          <Secret of={made.token.token} onHide={() => setMade(undefined)} />
          <TokenFacts of={made.token} />
        </div>
      )}
    </Card>
  );
}

/** A limit that is left empty is taken from the signed-in token. */
function LimitFields({ isOfTenant }: { isOfTenant: boolean }): JSX.Element {
  const { may } = useSession();
  const { scopes, bookPrefix, books, tags } = may.access;
  const offered = SCOPES.filter((scope) => (scope === "read" ? may.to("read") : scopes.includes(scope)));
  return (
    <>
      <div class="fields">
        {!isOfTenant && <TextField label="Tenant prefix" name="tenantPrefix" placeholder="optional" />}
        <TextField label="Book prefix" name="bookPrefix" placeholder={bookPrefix ?? "optional"} />
        <fieldset>
          <legend>Scopes</legend>
          {offered.map((scope) => (
            <label class="choice">
              <input type="checkbox" name="scopes" value={scope} defaultChecked={scope === "read"} />
              {scope}
            </label>
          ))}
        </fieldset>
      </div>
      <div class="fields">
        <LinesField label="Books" name="books" placeholder={books ? "those of your token" : "optional"} />
        <LinesField label="Tags" name="tags" placeholder={tags ? "those of your token" : "optional"} />
      </div>
    </>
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
