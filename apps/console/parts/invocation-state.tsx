/** How an invocation stands, in a list and on its own page. */
import type { JSX } from "preact";
import type { CallHistory, Status, Wait } from "../../../packages/sdk/libraries/functions/index.ts";
import { dateTime } from "../state/format.ts";
import { Badge, Message, Name, NameLink, type Tone } from "./text.tsx";

export interface AppAddress {
  tenant: string;
  app: string;
}

const TONES: Record<CallHistory["state"], Tone> = {
  pending: "plain",
  succeeded: "good",
  failed: "bad",
  cancelled: "plain",
  abandoned: "plain",
};

export function CallState({ state }: Pick<CallHistory, "state">): JSX.Element {
  return <Badge tone={TONES[state]}>{state}</Badge>;
}

/** A pending invocation stands out if it cannot go on by itself, or its step keeps failing. */
export function InvocationState({ of: { state, cancelling, waitingFor = [] } }: { of: Status }): JSX.Element {
  if (state !== "pending") return <CallState state={state} />;
  const isStuck = waitingFor.some(({ kind }) => kind === "code");
  const isTroubled = waitingFor.some(({ kind, attempt }) => kind === "worker" || attempt !== undefined);
  return <Badge tone={isStuck ? "bad" : isTroubled ? "warn" : "plain"}>{cancelling ? "cancelling" : state}</Badge>;
}

export function InvocationLink({ tenant, app, id }: AppAddress & { id: string }): JSX.Element {
  return <NameLink of={id} to={["tenants", tenant, "functions", app, id]} />;
}

export function Waits({ of, ...address }: AppAddress & { of: Wait[] }): JSX.Element {
  if (of.length === 0) return <>Running</>;
  return (
    <>
      {of.map((wait) => (
        <div>
          <WaitText {...address} of={wait} />
          {wait.until && ` until ${dateTime(wait.until)}`}
          {wait.lastFailure && (
            <>
              , try {wait.attempt} after <Message of={`${wait.lastFailure.name}: ${wait.lastFailure.message}`} />
            </>
          )}
        </div>
      ))}
    </>
  );
}

function WaitText({ of: { kind, name = "", id }, ...address }: AppAddress & { of: Wait }): JSX.Element {
  if (kind === "code") return <>Waiting for code that fits its journal</>;
  if (kind === "sleep") return <>Sleeping</>;
  const leads: Record<string, string> = {
    worker: "Waiting for a worker that serves",
    child: "Waiting for the child",
    signal: "Waiting for the signal",
    lock: "Waiting for the lock",
  };
  return (
    <>
      {leads[kind] ?? `In the ${kind}`}{" "}
      {id === undefined ? <Name of={name} /> : <InvocationLink {...address} id={id} />}
    </>
  );
}
