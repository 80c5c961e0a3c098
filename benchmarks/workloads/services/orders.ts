/** What a worker process of either system is told, and what it answers. */

export type Kind = "group" | "processor" | "queue";

export interface Task {
  kind: Kind;
  name: string;
  /** The tenants whose names start with this. */
  prefix?: string;
  /** Or else one tenant, through its own handle. */
  tenant?: string;
  concurrency?: number;
  /** How long each handler of a group or a queue waits. By default it returns at once. */
  handlerMs?: number;
  leaseMs?: number | undefined;
}

/** The records or jobs that one worker has handled for a task. Each has a number of its own. */
export interface Ledger {
  indexes: number[];
  /** When each one's handler started, or for a processor, when its step was committed. */
  timesMs: number[];
  /** A processor counts each key's records. This is the sum of the counts that its steps committed. */
  sumOfCounts: number;
}

/** `start` and `collect` begin with empty ledgers. */
export type Order = { type: "start"; tasks: Task[] } | { type: "status" | "collect" | "stop" };

export interface Answer {
  /** How many entries each task's ledger has. */
  counts: number[];
  /** Only for `collect`. */
  ledgers?: Ledger[];
  /** The requests that the client has open. Only Weftlog's workers count them. */
  requests?: number | undefined;
}

export interface Handlers {
  /** Starts a task. The result stops it, and resolves once all that was handled is acknowledged. */
  start(task: Task, note: (index: number, count?: number) => void): () => Promise<unknown>;
  openRequests?(): number;
}

const CLOCK_OFFSET_MS = Number(process.hrtime.bigint()) / 1e6 - performance.now();

/** The machine's monotonic clock, so that the times of different processes can be compared. */
export function machineMs(): number {
  return CLOCK_OFFSET_MS + performance.now();
}

/** Answers each order of the parent process. The first answer is unasked, and says that the worker is ready. */
export function obey(handlers: Handlers): void {
  const emptyLedger = (): Ledger => ({ indexes: [], timesMs: [], sumOfCounts: 0 });
  let ledgers: Ledger[] = [];
  let stops: (() => Promise<unknown>)[] = [];

  function start(task: Task, at: number): () => Promise<unknown> {
    return handlers.start(task, (index, count = 0) => {
      const ledger = ledgers[at]!;
      ledger.indexes.push(index);
      ledger.timesMs.push(machineMs());
      ledger.sumOfCounts += count;
    });
  }

  process.on("message", async (order: Order) => {
    if (order.type === "start") {
      ledgers = order.tasks.map(emptyLedger);
      stops = order.tasks.map(start);
    }
    if (order.type === "stop") await Promise.all(stops.splice(0).map((stop) => stop()));
    const answer: Answer = {
      counts: ledgers.map(({ indexes }) => indexes.length),
      requests: handlers.openRequests?.(),
    };
    if (order.type === "collect") [answer.ledgers, ledgers] = [ledgers, ledgers.map(emptyLedger)];
    process.send!(answer);
  });
  for (const event of ["disconnect", "SIGTERM"]) process.on(event, () => process.exit());
  process.send!({ counts: [] } satisfies Answer);
}
