import type { ComponentChildren, JSX } from "preact";
import { hasCode } from "../../../packages/wire/errors.ts";
import { Unreachable } from "../state/api.ts";
import type { Loadable } from "../state/polling.ts";
import { Message } from "./text.tsx";

interface LoadedProps<Value> {
  from: Loadable<Value>;
  children: (value: Value) => ComponentChildren;
}

/** Renders a value once it has loaded, and otherwise a placeholder or the error. */
export function Loaded<Value>({ from: { value, error }, children }: LoadedProps<Value>): JSX.Element {
  // An unreachable server is reported once for the whole page, by the layout.
  const needsNoNotice = error === undefined || error instanceof Unreachable;
  return (
    <>
      {!needsNoNotice && <ErrorNotice error={error} />}
      {value === undefined && needsNoNotice && (
        <p role="status" class="empty">
          {error === undefined ? "Loading…" : "Waiting for the server…"}
        </p>
      )}
      {value !== undefined && <div class={error === undefined ? "loaded" : "loaded stale"}>{children(value)}</div>}
    </>
  );
}

export function ErrorNotice({ error }: { error: unknown }): JSX.Element {
  const message = <Message of={error instanceof Error ? error.message : String(error)} />;
  if (hasCode(error, "outcome_unknown")) {
    return (
      <p role="alert" class="notice warn">
        <strong>Outcome unknown:</strong> {message}. The change may have been made, so check before you try again.
      </p>
    );
  }
  const isRefusal = hasCode(error, "forbidden", "unauthenticated");
  const lead = isRefusal ? "Not allowed" : hasCode(error, "not_found") ? "Not found" : "That failed";
  return (
    <p role="alert" class={`notice ${isRefusal ? "warn" : "bad"}`}>
      <strong>{lead}:</strong> {message}
    </p>
  );
}
