/** One invocation, call by call, and what can be done to it. */
import type { JSX } from "preact";
import type {
  CallHistory,
  Failure,
  InvocationDescription,
  Status,
} from "../../../../packages/sdk/libraries/functions/index.ts";
import { invalid, WeftlogError } from "../../../../packages/wire/errors.ts";
import { APP_SUFFIX } from "../../../../packages/wire/names.ts";
import { Action } from "../../parts/action.tsx";
import { type FormFields, TextField } from "../../parts/form.tsx";
import { type AppAddress, CallState, InvocationLink, InvocationState, Waits } from "../../parts/invocation-state.tsx";
import { Loaded } from "../../parts/loaded.tsx";
import { PagedTable, PAGE_ROWS, usePaging } from "../../parts/paging.tsx";
import type { TableColumn } from "../../parts/table.tsx";
import { Card, Chips, Code, Heading, Message, Name } from "../../parts/text.tsx";
import { Facts } from "../../parts/tiles.tsx";
import { path } from "../../state/api.ts";
import { dateTime } from "../../state/format.ts";
import { usePolled } from "../../state/polling.ts";
import { useSession } from "../../state/session.ts";
import { tookText } from "./functions.tsx";

type Of<Value> = AppAddress & { of: Value };

function routeOf({ tenant, app, of }: Of<Status>): string {
  return path`tenants/${tenant}/functions/${app}/${of.function}/invocations/${of.id}`;
}

export function InvocationView({ tenant, app, id }: AppAddress & { id: string }): JSX.Element {
  const { may } = useSession();
  const address = { tenant, app };
  // The status is a request of its own, so that an invocation whose history is too large to show can still be steered.
  const status = usePolled(async (get) => {
    const { invocations } = await get<{ invocations: Status[] }>(path`tenants/${tenant}/functions/${app}/invocations`, {
      id,
    });
    if (invocations[0] !== undefined) return invocations[0];
    throw new WeftlogError("not_found", "no invocation has this id: it was never started, or has been trimmed");
  });
  return (
    <>
      <Heading
        title={id}
        actions={status.value && may.to("append", app + APP_SUFFIX) && <Actions {...address} of={status.value} />}
      />
      <Loaded from={status}>
        {(value) => (
          <>
            <Summary {...address} of={value} />
            <History {...address} of={value} />
          </>
        )}
      </Loaded>
    </>
  );
}

function Summary({ of, ...address }: Of<Status>): JSX.Element {
  const { waitingFor, parent, finishedAt, error, result } = of;
  return (
    <Card title="Status">
      <Facts
        of={{
          State: <InvocationState of={of} />,
          Now: waitingFor && <Waits {...address} of={waitingFor} />,
          Function: <Name of={of.function} />,
          Parent: parent && <InvocationLink {...address} id={parent} />,
          Started: dateTime(of.startedAt),
          Finished: finishedAt && `${dateTime(finishedAt)}, after ${tookText(of)}`,
          Result: result !== undefined && <Json of={result} />,
          Error: error && <FailureText of={error} />,
        }}
      />
    </Card>
  );
}

function History(props: Of<Status>): JSX.Element {
  const { tenant, app, of: status } = props;
  const paging = usePaging();
  const history = usePolled((get) => get<InvocationDescription>(`${routeOf(props)}/history`), [status.state]);
  const { calls = [], signals = [], input } = history.value ?? {};
  const from = Number(paging.query.after) || 0;
  const rows = calls.slice(from, from + PAGE_ROWS).map((call, at) => ({ ...call, number: from + at + 1 }));
  const page = history.value && { rows, next: from + PAGE_ROWS < calls.length ? `${from + PAGE_ROWS}` : undefined };
  const columns: TableColumn<CallHistory & { number: number }>[] = [
    { title: "#", kind: "figure", cell: ({ number }) => number },
    {
      title: "Call",
      kind: "unbroken",
      cell: ({ kind, name }) => (
        <>
          {kind} {name && <Name of={name} />}
        </>
      ),
    },
    { title: "State", cell: CallState },
    { title: "Outcome", kind: "wide", cell: (call) => <Outcome tenant={tenant} app={app} of={call} /> },
    { title: "Tries", kind: "figure", cell: ({ attempts }) => attempts },
    { title: "Started", kind: "unbroken", cell: ({ startedAt }) => dateTime(startedAt) },
    { title: "Took", kind: "figure", cell: tookText },
  ];
  return (
    <Card title="Calls">
      <Facts
        of={{
          Input: input !== undefined && <Json of={input} />,
          "Signals not taken": signals.length > 0 && <Chips of={[...new Set(signals.map(({ name }) => name))]} />,
        }}
      />
      <PagedTable
        label="Calls"
        from={{ value: page, error: history.error }}
        paging={paging}
        columns={columns}
        keyOf={({ number }) => number}
        empty="No call has been logged."
      />
    </Card>
  );
}

function Outcome({ of: { id, until, result, error, failures, state }, ...address }: Of<CallHistory>): JSX.Element {
  return (
    <>
      {id !== undefined && <InvocationLink {...address} id={id} />}
      {until !== undefined && state === "pending" && `until ${dateTime(until)}`}
      {failures.map(({ attempt, name, message }) => (
        <div class="hint">
          Try {attempt}: <Message of={`${name}: ${message}`} />
        </div>
      ))}
      {result !== undefined && <Code of={JSON.stringify(result)} />}
      {error !== undefined && <FailureText of={error} />}
    </>
  );
}

function Json({ of }: { of: unknown }): JSX.Element {
  return <Code of={JSON.stringify(of, undefined, 2)} />;
}

function FailureText({ of: { name, message, stack, cause, ...fields } }: { of: Failure }): JSX.Element {
  return (
    <div>
      <Message of={`${name}: ${message}`} />
      {stack !== undefined && (
        <details>
          <summary>Stack</summary>
          <Code of={stack} />
          {Object.keys(fields).length > 0 && <Json of={fields} />}
        </details>
      )}
      {cause !== undefined && (
        <>
          <div class="hint">Caused by</div>
          <FailureText of={cause} />
        </>
      )}
    </div>
  );
}

function Actions(props: Of<Status>): JSX.Element | null {
  const { api } = useSession();
  const { id, state, cancelling, waitingFor, error } = props.of;
  const post = <Reply,>(verb: string, body?: object): Promise<Reply> =>
    api.send("POST", `${routeOf(props)}/${verb}`, body);
  const titled = (verb: string): JSX.Element => (
    <>
      {verb} the invocation <Name of={id} />?
    </>
  );

  async function cancel(): Promise<string> {
    const { state: after } = await post<Status>("cancel", { force: cancelling === true });
    if (after === "pending") return "It is being cancelled, and ends once its function has cleaned up.";
    return after === "cancelled" ? "It was cancelled." : `It had already ${after}.`;
  }

  async function signal(fields: FormFields): Promise<string> {
    await post(path`signals/${fields.text("name")!}`, { value: parsedValue(fields.text("value")) });
    return "The signal was sent.";
  }

  if (state === "failed") {
    const force = error?.code === "ambiguous_retry";
    const retry = (): Promise<string> => post("retry", { force }).then(() => "It goes on from the call that failed.");
    return (
      <Action
        label="Retry"
        ask={{ title: titled("Retry"), confirm: "Retry invocation", isDestructive: force }}
        run={retry}
      >
        <p>The call that failed runs again. Earlier results stand, even if the function has undone their effects.</p>
        {force && <p>This time it also makes the calls that may have finished before, so their effects may repeat.</p>}
      </Action>
    );
  }
  if (state !== "pending") return null;
  const verb = cancelling ? "End" : "Cancel";
  return (
    <>
      <Action label="Send a signal" ask={{ title: titled("Signal"), confirm: "Send signal" }} run={signal}>
        <TextField
          label="Name"
          name="name"
          required
          defaultValue={waitingFor?.find(({ kind }) => kind === "signal")?.name}
        />
        <TextField label="Value, as JSON" name="value" placeholder="optional" />
      </Action>
      <Action
        key={verb}
        label={cancelling ? "End now" : "Cancel"}
        ask={{ title: titled(verb), confirm: `${verb} invocation`, isDestructive: true }}
        run={cancel}
      >
        <p>
          {cancelling
            ? "It ends at once with its children, and its function does not clean up."
            : "Its call under way throws, and its children are cancelled too."}{" "}
          This cannot be undone.
        </p>
      </Action>
    </>
  );
}

function parsedValue(text: string | undefined): unknown {
  try {
    return text === undefined ? undefined : JSON.parse(text);
  } catch {
    throw invalid("the value", 'must be JSON, such as true, 12 or "text"');
  }
}
