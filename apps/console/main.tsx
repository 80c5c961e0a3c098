import { type JSX, render } from "preact";
import { useMemo, useState } from "preact/hooks";
import { Frame } from "./frame.tsx";
import { Api } from "./state/api.ts";
import { type Holder, recall, remember, SessionContext } from "./state/session.ts";
import { SignIn } from "./views/sign-in.tsx";

function Console(): JSX.Element {
  const [holder, setHolder] = useState(recall);
  const [hasEnded, setHasEnded] = useState(false);

  function change(next: Holder | undefined, isForced: boolean = false): void {
    remember(next);
    setHolder(next);
    setHasEnded(isForced);
  }

  if (holder === undefined) return <SignIn hasEnded={hasEnded} onSignIn={change} />;
  return <SignedIn holder={holder} onLeave={(isForced) => change(undefined, isForced)} />;
}

function SignedIn({ holder, onLeave }: { holder: Holder; onLeave: (isForced: boolean) => void }): JSX.Element {
  const [isReached, setIsReached] = useState(true);
  const session = useMemo(() => {
    const api = new Api(holder.token, { reached: setIsReached, tokenEnded: () => onLeave(true) });
    return { api, ownTenant: holder.tenant };
  }, [holder]);

  function signOut(): void {
    // The next person at this tab is not to learn what was being looked at.
    history.replaceState(null, "", location.pathname);
    onLeave(false);
  }

  return (
    <SessionContext.Provider value={session}>
      <Frame isReached={isReached} onSignOut={signOut} />
    </SessionContext.Provider>
  );
}

render(<Console />, document.getElementById("console")!);
