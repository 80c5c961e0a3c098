import { type ComponentChildren, type JSX, render } from "preact";
import { useMemo, useState } from "preact/hooks";
import { Layout } from "./layout.tsx";
import { findView } from "./router.ts";
import { currentAddress } from "./state/address.ts";
import { Api } from "./state/api.ts";
import { type Credentials, loadCredentials, Permissions, saveCredentials, SessionContext } from "./state/session.ts";
import { SignIn } from "./views/sign-in.tsx";

const PASSING_MS = 10_000;

function Console(): JSX.Element {
  const [credentials, setCredentials] = useState(loadCredentials);
  const [hasEnded, setHasEnded] = useState(false);

  function signIn(next: Credentials): void {
    // A bookmark opens after signing in, unless it is not for this token.
    if (findView(currentAddress().steps, new Permissions(next)) === undefined) forgetAddress();
    saveCredentials(next);
    setCredentials(next);
  }

  /** `isForced` means that the token has expired or was revoked. */
  function leave(isForced: boolean): void {
    // The next person at this tab must not learn what was being viewed.
    forgetAddress();
    saveCredentials(undefined);
    setCredentials(undefined);
    setHasEnded(isForced);
  }

  if (credentials === undefined) return <SignIn hasEnded={hasEnded} onSignIn={signIn} />;
  return <SignedIn credentials={credentials} onLeave={leave} />;
}

function forgetAddress(): void {
  history.replaceState(null, "", location.pathname);
}

type SignedInProps = { credentials: Credentials; onLeave: (isForced: boolean) => void };

function SignedIn({ credentials, onLeave }: SignedInProps): JSX.Element {
  const [isReached, setIsReached] = useState(true);
  const [notice, setNotice] = useState<ComponentChildren>(undefined);
  const session = useMemo(() => {
    const api = new Api(credentials.token, { reached: setIsReached, tokenEnded: () => onLeave(true) });
    function notify(next: ComponentChildren, kind?: "passing"): void {
      setNotice(next);
      if (kind)
        setTimeout(() => setNotice((shown: ComponentChildren) => (shown === next ? undefined : shown)), PASSING_MS);
    }
    return { api, may: new Permissions(credentials), notify };
  }, [credentials]);

  return (
    <SessionContext.Provider value={session}>
      <Layout isReached={isReached} notice={notice} onSignOut={() => onLeave(false)} />
    </SessionContext.Provider>
  );
}

render(<Console />, document.getElementById("console")!);
