/** What the tenants of services asked for, and what workers that serve all of them made of it. */
import { checkFunctions, checkGroup, checkProcessor, checkQueue, exactlyOnce } from "./libraries.ts";
import type { Fates, LibraryHistory, Order } from "./libraries.ts";

const WINDOW_MS = 1000;
/** Every name of a tenant matches, and every record, job, key and handler's error of one. */
const PRIVATE = /customer-\d+|secret-\w+/g;

export interface TimedOrder extends Order {
  /** Its event time. */
  timeMs: number;
}

/** Every handler of a `failing` tenant throws. The event times of one that is `ahead` are so far in the future that its windows may stay open. */
export type CustomerKind = "usual" | "busy" | "failing" | "ahead";

export interface CustomerHistory extends Omit<LibraryHistory, "store" | "queue"> {
  kind: CustomerKind;
  orders: { fates: Fates; log: TimedOrder[] };
  /** `left` is absent until the workers have stopped. */
  queue: Omit<LibraryHistory["queue"], "left"> & { left?: number };
  /** The windows that closed, and the orders that came too late for theirs. `loggedMs` is the log time of that verdict. */
  windows: {
    closed: { key: string; start: number; ids: number[]; loggedMs: number }[];
    late: { id: number; loggedMs: number }[];
  };
  /** The id in each record that ends an invocation, other than a child. */
  ends: number[];
}

export interface ServicesHistory {
  /** Those that were given work, and were not deleted. */
  customers: CustomerHistory[];
  /** At the end, the tenants that the group and the processor each report as set aside. */
  setAside: string[][];
  /** The text of every record in `$services`. */
  shared: string;
}

const CHECKERS: Record<string, (history: CustomerHistory) => Iterable<string>> = {
  groups: checkGroup,
  processors: checkProcessor,
  windows: checkWindows,
  queue: ({ queue }) => checkQueue({ queue: { left: 0, ...queue } }),
  functions: checkFunctions,
  invocations: ({ functions, ends }) => exactlyOnce("the end of invocation", functions.fates, ends),
};
const OF_FAILING: typeof CHECKERS = { windows: checkWindows, services: checkNothingIsLost };

/** Every violation, each under the name of its checker. */
export function checkServices({ customers, setAside, shared }: ServicesHistory): string[] {
  const failing = customers.filter(({ kind }) => kind === "failing").map(({ name }) => name);
  const misreported = setAside.filter((names) => names.toSorted().join() !== failing.toSorted().join());
  return [
    ...customers.flatMap(checkCustomer),
    ...misreported.map((names) => `services: [${names.join()}] are set aside, and [${failing.join()}] fail`),
    ...Array.from(new Set(shared.match(PRIVATE)), (text) => `services: $services holds "${text}"`),
  ];
}

export function checkCustomer(history: CustomerHistory): string[] {
  return Object.entries(history.kind === "failing" ? OF_FAILING : CHECKERS).flatMap(([name, check]) =>
    [...check(history)].map((text) => `${name}: ${text} (${history.name})`),
  );
}

/** A window closes once and never before its end, and each order is in its own window or else late. */
function* checkWindows({ kind, orders, windows: { closed, late } }: CustomerHistory) {
  const byId = new Map(orders.log.map((order) => [order.id, order]));
  const startOf = (id: number) => Math.floor((byId.get(id)?.timeMs ?? NaN) / WINDOW_MS) * WINDOW_MS;
  const fates: Fates = new Map(orders.log.map(({ id }) => [id, kind === "ahead" ? "unknown" : "done"]));
  yield* exactlyOnce("order", fates, [...closed.flatMap(({ ids }) => ids), ...late.map(({ id }) => id)]);
  const seen = new Set<string>();
  for (const { key, start, ids, loggedMs } of closed) {
    const window = `the window of ${key} from ${start}`;
    if (seen.has(window)) yield `${window} closed twice`;
    seen.add(window);
    if (loggedMs < start + WINDOW_MS) yield `${window} closed before its end`;
    for (const id of ids) if (startOf(id) !== start || byId.get(id)!.key !== key) yield `${window} has order ${id}`;
  }
  for (const { id, loggedMs } of late) {
    if (loggedMs < startOf(id) + WINDOW_MS) yield `order ${id} was late before its window's end`;
  }
}

/** Work that always fails has no effect, and stays where it is. */
function* checkNothingIsLost({ group, processor, queue }: CustomerHistory) {
  const effects = group.handled.length + processor.outputs.length + queue.handled.length;
  if (effects > 0) yield `${effects} handlers that failed had an effect`;
  const pushed = [...queue.fates.values()].filter((fate) => fate === "done").length;
  if (queue.left !== undefined && queue.left < pushed)
    yield `${queue.left} jobs are left of ${pushed} that always fail`;
}
