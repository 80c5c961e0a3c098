import { type JSX, render } from "preact";
import { useMemo, useState } from "preact/hooks";
import { Layout } from "./layout.tsx";
import { Api } from "./state/api.ts";
import { type Credentials, loadCredentials, saveCredentials, SessionContext } from "./state/session.ts";
import { SignIn } from "./views/sign-in.tsx";

function Console(): JSX.Element {
  const [credentials, setCredentials] = useState(loadCredentials);
  const [hasEnded, setHasEnded] = useState(false);

  function change(next: Credentials | undefined, isForced: boolean = false): void {
    saveCredentials(next);
    setCredentials(next);
    setHasEnded(isForced);
  }

  if (credentials === undefined) return <SignIn hasEnded={hasEnded} onSignIn={change} />;
  return <SignedIn credentials={credentials} onLeave={(isForced) => change(undefined, isForced)} />;
}

function SignedIn({
  credentials,
  onLeave,
}: {
  credentials: Credentials;
  onLeave: (isForced: boolean) => void;
}): JSX.Element {
  const [isReached, setIsReached] = useState(true);
  const session = useMemo(() => {
    const api = new Api(credentials.token, { reached: setIsReached, tokenEnded: () => onLeave(true) });
    return { api, ownTenant: credentials.tenant };
  }, [credentials]);

  function signOut(): void {
    // The next person at this tab is not to learn what was being looked at.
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
