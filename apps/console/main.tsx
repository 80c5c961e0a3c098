import { type JSX, render } from "preact";
import { useMemo, useState } from "preact/hooks";
import { Layout } from "./layout.tsx";
import { Api } from "./state/api.ts";
import { type Credentials, loadCredentials, saveCredentials, SessionContext } from "./state/session.ts";
import { SignIn } from "./views/sign-in.tsx";

function Console(): JSX.Element {
  const [credentials, setCredentials] = useState(loadCredentials);
  const [hasEnded, setHasEnded] = useState(false);

  /** `isForced` means that the token has expired or was revoked. */
  function change(next: Credentials | undefined, isForced: boolean = false): void {
    saveCredentials(next);
    setCredentials(next);
    setHasEnded(isForced);
  }

  if (credentials === undefined) return <SignIn hasEnded={hasEnded} onSignIn={change} />;
  return <SignedIn {...credentials} onLeave={(isForced) => change(undefined, isForced)} />;
}

function SignedIn({ token, tenant, onLeave }: Credentials & { onLeave: (isForced: boolean) => void }): JSX.Element {
  const [isReached, setIsReached] = useState(true);
  const session = useMemo(() => {
    const api = new Api(token, { reached: setIsReached, tokenEnded: () => onLeave(true) });
    return { api, ownTenant: tenant };
  }, [token, tenant]);

  function signOut(): void {
    // Clear the URL, so that the next person at this tab does not learn what was being viewed.
    history.replaceState(null, "", location.pathname);
    onLeave(false);
  }

  return (
    <SessionContext.Provider value={session}>
      <Layout isReached={isReached} onSignOut={signOut} />
    </SessionContext.Provider>
  );
}

render(<Console />, document.getElementById("console")!);
