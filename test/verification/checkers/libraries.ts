/** What one tenant's groups, processors, queues, stores and functions were asked, and what came of it. */

/** By id: whether the call is known to have taken effect, known not to have, or neither. */
export type Fates = Map<number, "done" | "refused" | "unknown">;

export interface Order {
  id: number;
  key: string;
  amount: number;
}

export interface Transfer {
  id: number;
  from: number;
  to: number;
  amount: number;
}

export interface LibraryHistory {
  name: string;
  /** Appends to the book that a group and a processor read. */
  orders: { fates: Fates; log: Order[] };
  /** The orders given to the group's members, in that order. */
  group: { handled: number[] };
  /** It sums amounts by key, and emits each sum. */
  processor: { outputs: { id: number; total: number }[]; states: Record<string, number | undefined> };
  /** `message` is the id that the queue gave it. */
  queue: { fates: Fates; handled: { id: number; message: number }[]; left: number };
  /** Each transaction moves an amount, and appends a note of it. `snapshots` are of all balances, the last at the end. */
  store: { fates: Fates; opening: number[]; log: Transfer[]; snapshots: number[][] };
  /** Each invocation counts itself in a store, has a child append its id, and gives the count. */
  functions: { fates: Fates; appended: number[]; results: number[]; count: number };
}

const CHECKERS: Record<string, (history: LibraryHistory) => Iterable<string>> = {
  groups: checkGroup,
  processors: checkProcessor,
  queue: checkQueue,
  store: checkStore,
  functions: checkFunctions,
};

/** Every violation, each under the name of its checker. */
export function checkLibraries(history: LibraryHistory): string[] {
  return Object.entries(CHECKERS).flatMap(([name, check]) =>
    [...check(history)].map((text) => `${name}: ${text} (${history.name})`),
  );
}

/** Each record at least once, and a key's records first in their order. */
export function* checkGroup({ orders, group }: Pick<LibraryHistory, "orders" | "group">) {
  yield* exactlyOnce("order", orders.fates, idsOf(orders.log));
  const turns = new Map([...new Set(group.handled)].map((id, turn) => [id, turn]));
  const lastTurns = new Map<string, number>();
  for (const { id, key } of orders.log) {
    const turn = turns.get(id);
    if (turn === undefined) yield `order ${id} was never handled`;
    else if (turn < (lastTurns.get(key) ?? -1)) yield `order ${id} was handled before an earlier one of ${key}`;
    else lastTurns.set(key, turn);
    turns.delete(id);
  }
  for (const id of turns.keys()) yield `order ${id} was handled, and is not in the book`;
}

export function* checkProcessor({ orders, processor }: Pick<LibraryHistory, "orders" | "processor">) {
  const { outputs, states } = processor;
  yield* exactlyOnce("output", new Map(orders.log.map(({ id }) => [id, "done"])), idsOf(outputs));
  const emitted = new Map(outputs.map(({ id, total }) => [id, total]));
  const totals = new Map<string, number>();
  for (const { id, key, amount } of orders.log) {
    const total = (totals.get(key) ?? 0) + amount;
    totals.set(key, total);
    if ((emitted.get(id) ?? total) !== total) yield `output ${id} has the total ${emitted.get(id)}, and not ${total}`;
  }
  for (const [key, total] of totals) {
    if (states[key] !== total) yield `the state of ${key} is ${states[key]}, and not ${total}`;
  }
}

/** A message may be delivered again, but a push makes only one. */
export function* checkQueue({ queue: { fates, handled, left } }: Pick<LibraryHistory, "queue">) {
  yield* exactlyOnce("job", fates, [...new Map(handled.map(({ id, message }) => [message, id])).values()]);
  if (left > 0) yield `${left} messages are left over`;
}

function* checkStore({ store: { fates, opening, log, snapshots } }: LibraryHistory) {
  yield* exactlyOnce("transfer", fates, idsOf(log));
  const balances = [...opening];
  const states = new Set([balances.join()]);
  for (const { id, from, to, amount } of log) {
    balances[from]! -= amount;
    balances[to]! += amount;
    states.add(balances.join());
    if (balances[from]! < 0) yield `transfer ${id} overdrew account ${from}`;
  }
  for (const snapshot of snapshots) {
    if (sumOf(snapshot) !== sumOf(opening))
      yield `a snapshot holds ${sumOf(snapshot)} in all, and not ${sumOf(opening)}`;
    else if (!states.has(snapshot.join())) yield `the balances never were ${snapshot.join()}, as a snapshot has them`;
  }
  const last = snapshots.at(-1)?.join();
  if (last !== balances.join()) yield `the balances end as ${last}, and the transfers give ${balances.join()}`;
}

export function* checkFunctions({ functions: { fates, appended, results, count } }: Pick<LibraryHistory, "functions">) {
  yield* exactlyOnce("invocation", fates, appended);
  if (count !== fates.size) yield `${fates.size} invocations counted themselves ${count} times`;
  const isEachCount = results.toSorted((a, b) => a - b).every((result, index) => result === index + 1);
  if (!isEachCount) yield "the results are not the counts from 1, each once";
}

export function* exactlyOnce(what: string, fates: Fates, found: number[]) {
  const seen = new Set<number>();
  for (const id of found) {
    if (seen.has(id)) yield `${what} ${id} took effect twice`;
    if ((fates.get(id) ?? "refused") === "refused")
      yield `${what} ${id} took effect, though it was refused or never made`;
    seen.add(id);
  }
  for (const [id, fate] of fates) if (fate === "done" && !seen.has(id)) yield `${what} ${id} is lost`;
}

function idsOf(items: { id: number }[]) {
  return items.map(({ id }) => id);
}

function sumOf(amounts: number[]) {
  return amounts.reduce((sum, amount) => sum + amount, 0);
}
