/** One queue, with its dead letters. */
import type { JSX } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";
import type {
  DeadLetter,
  FailedAttempt,
  Failure,
  QueueDescription,
} from "../../../../packages/sdk/libraries/queue/index.ts";
import { QUEUE_SUFFIX } from "../../../../packages/wire/names.ts";
import { Action } from "../../parts/action.tsx";
import { CopyButton } from "../../parts/copy.tsx";
import { Loaded } from "../../parts/loaded.tsx";
import { Pager, usePaging } from "../../parts/paging.tsx";
import { Card, Code, Heading, Message, Name } from "../../parts/text.tsx";
import { Tiles } from "../../parts/tiles.tsx";
import { path } from "../../state/api.ts";
import { dataText, hexDump } from "../../state/data-text.ts";
import { bytes, dateTime, milliseconds, plural } from "../../state/format.ts";
import { usePolled } from "../../state/polling.ts";
import { parseList, type StoredRecord } from "../../state/record-page.ts";
import { useSession } from "../../state/session.ts";
import { QUEUE_FIGURES, QueueState } from "./queues.tsx";
import { Schedules } from "./schedules.tsx";

type Letter = Omit<DeadLetter<unknown>, "data"> & Pick<StoredRecord, "data" | "isBinary" | "sizeBytes">;
type LetterPage = { deadLetters: Letter[]; next?: number };
type QueueProps = { tenant: string; name: string };

const PREVIEW_BYTES = 1024;
const REREAD_MS = 30_000;
const VERBS = {
  redrive: {
    label: "Redrive",
    done: "redriven",
    effect: "Workers get each again, with all its attempts. Its errors are dropped.",
  },
  discard: {
    label: "Discard",
    done: "discarded",
    effect: "The data and the errors are removed. This cannot be undone.",
  },
};

const routeOf = ({ tenant, name }: QueueProps): string => path`tenants/${tenant}/queues/${name}`;

export function QueueView(props: QueueProps): JSX.Element {
  const found = usePolled((get) => get<QueueDescription>(routeOf(props)));
  return (
    <>
      <Heading title={props.name}>{found.value && settingsText(found.value)}</Heading>
      <Loaded from={found}>
        {(queue) => (
          <>
            <Card title="Messages" actions={<QueueState of={queue} />}>
              <Tiles of={QUEUE_FIGURES.map(({ title, text }) => ({ title, figure: text(queue) }))} />
            </Card>
            <DeadLetters {...props} count={queue.dead} />
            <Schedules route={() => routeOf(props)} book={props.name + QUEUE_SUFFIX} />
          </>
        )}
      </Loaded>
    </>
  );
}

function settingsText({ partitions, maxAttempts, visibilityMs }: QueueDescription): string {
  const attempts = Number.isFinite(maxAttempts) ? plural(maxAttempts, "attempt") : "any number of attempts";
  return `A queue of ${plural(partitions, "partition")}, made with ${attempts} for a message and a visibility of ${milliseconds(visibilityMs)}.`;
}

function DeadLetters({ count, ...queue }: QueueProps & { count: number }): JSX.Element {
  const { api } = useSession();
  const paging = usePaging();
  const { after, limit } = paging.query;
  // A page can be a megabyte of the tenant's read quota, so it is read again only when the count changes, after an
  // action, or now and then. Polling starts anew after an action, with this variable empty.
  let last: { page: LetterPage; count: number; atMs: number } | undefined;
  const latestCount = useRef(count);
  latestCount.current = count;
  const found = usePolled(async () => {
    if (last?.count !== latestCount.current || performance.now() - last.atMs > REREAD_MS) {
      const asOf = { count: latestCount.current, atMs: performance.now() };
      const body = await api.getBytes(`${routeOf(queue)}/dead-letters`, undefined, { after, limit });
      last = { page: parseList<LetterPage>(body, "deadLetters", Infinity), ...asOf };
    }
    return last.page;
  }, [after]);
  const empty = after === undefined ? "No dead letters." : "No dead letters from here on.";
  return (
    <Card title="Dead letters" actions={count > 0 && <LetterActions queue={queue} count={count} />}>
      <Loaded from={found}>
        {({ deadLetters }) =>
          deadLetters.length === 0 ? (
            <p class="empty">{empty}</p>
          ) : (
            <ul class="letters" aria-label="Dead letters">
              {deadLetters.map((letter) => (
                <OneLetter key={letter.id} queue={queue} of={letter} />
              ))}
            </ul>
          )
        }
      </Loaded>
      <Pager paging={paging} next={found.value?.next?.toString()} />
    </Card>
  );
}

/** They act on the dead letter `id`, or with none on all of them, of which there are `count`. */
function LetterActions({
  queue,
  id,
  count = 1,
}: {
  queue: QueueProps;
  id?: number;
  count?: number;
}): JSX.Element | null {
  const { api, may } = useSession();
  if (!may.to("append", queue.name + QUEUE_SUFFIX)) return null;
  const what =
    id === undefined ? (count === 1 ? "the dead letter" : `all ${plural(count, "dead letter")}`) : `message ${id}`;
  const actions = Object.entries(VERBS).map(([verb, { label, done, effect }]) => {
    async function run(): Promise<string> {
      const ids = id === undefined ? undefined : [id];
      const reply = await api.send<{ count: number }>("POST", `${routeOf(queue)}/dead-letters/${verb}`, { ids });
      if (id === undefined)
        return `${plural(reply.count, "dead letter")} ${reply.count === 1 ? "was" : "were"} ${done}.`;
      return reply.count > 0 ? `Message ${id} was ${done}.` : `Message ${id} was no longer a dead letter.`;
    }
    const title = (
      <>
        {label} {what} of <Name of={queue.name} />?
      </>
    );
    const confirm = `${label} ${id === undefined ? "dead letters" : "message"}`;
    const naming = id === undefined ? { label: `${label} all` } : { label, subject: String(id) };
    return (
      <Action {...naming} run={run} ask={{ title, confirm, isDestructive: verb === "discard" }}>
        <p>
          {effect} {id === undefined && "This includes those on other pages, and any that die before you confirm."}
        </p>
      </Action>
    );
  });
  return <>{actions}</>;
}

function OneLetter({ queue, of: letter }: { queue: QueueProps; of: Letter }): JSX.Element {
  const { id, key, attempts, reason, failures, data, isBinary, sizeBytes } = letter;
  const [isWhole, setIsWhole] = useState(sizeBytes <= PREVIEW_BYTES);
  const code = useMemo(() => {
    const shown = isWhole ? data : data.subarray(0, PREVIEW_BYTES);
    return <Code of={(isBinary ? hexDump(shown) : dataText({ data: shown, isBinary })) + (isWhole ? "" : "…")} />;
  }, [id, isWhole]);
  return (
    <li>
      <div class="titled">
        <h3>
          Message {id}{" "}
          <span class="hint">
            after {plural(attempts, "attempt")}
            {key !== undefined && [", with the key ", <Name of={key} />]}
          </span>
        </h3>
        <div class="actions">
          {sizeBytes > PREVIEW_BYTES && (
            <button type="button" onClick={() => setIsWhole(!isWhole)}>
              {isWhole ? "Show less" : `Show all ${bytes(sizeBytes)}`}
            </button>
          )}
          <CopyButton text={() => dataText(letter)} />
          <LetterActions queue={queue} id={id} />
        </div>
      </div>
      <div class={isBinary ? "dump" : undefined}>{code}</div>
      {failures.length === 0 && <Message of={reason} />}
      {failures.map((failure) => (
        <OneFailure key={failure.attempt} of={failure} />
      ))}
    </li>
  );
}

function OneFailure({ of: { attempt, time, error } }: { of: FailedAttempt }): JSX.Element {
  return (
    <details>
      <summary>
        <span class="hint">
          Attempt {attempt}, {dateTime(time)}:
        </span>{" "}
        <Message of={`${error.name}: ${error.message}`} />
      </summary>
      <Code of={traceOf(error)} />
    </details>
  );
}

/** Most stacks repeat the message, but not one that was cut short. */
function traceOf({ name, message, stack = "", cause }: Failure): string {
  const own = stack !== "" && stack.includes(message) ? stack : `${name}: ${message}\n${stack}`;
  return cause ? `${own.trimEnd()}\nCaused by ${traceOf(cause)}` : own.trimEnd();
}
