import type { JSX } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { Form, type FormFields } from "../parts/form.tsx";
import { Brand } from "../parts/text.tsx";
import { type Credentials, identify } from "../state/session.ts";

type SignInProps = { hasEnded: boolean; onSignIn: (credentials: Credentials) => void };

export function SignIn({ hasEnded, onSignIn }: SignInProps): JSX.Element {
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => {
    document.title = "Sign in · Weftlog";
    input.current!.focus();
  }, []);

  async function submit(fields: FormFields): Promise<undefined> {
    onSignIn(await identify(fields.name("token")));
  }

  return (
    <main class="card sign-in">
      <h1 class="brand">
        <Brand />
      </h1>
      {hasEnded && (
        <p role="alert" class="notice warn">
          Your token has expired or was revoked. Sign in with another.
        </p>
      )}
      <Form action="Sign in" submit={submit}>
        <label class="field">
          Token
          <input ref={input} name="token" type="password" autocomplete="off" required />
        </label>
      </Form>
      <p class="hint">
        Use a tenant's token, a JWT or an admin token. The first admin token is in the file <code>admin-token</code> in
        the server's data directory, unless <code>WEFTLOG_ADMIN_TOKEN</code> is set. What you enter is kept in this tab
        until you sign out or close it.
      </p>
    </main>
  );
}
