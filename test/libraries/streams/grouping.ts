import type { Observable } from "rxjs";
import type { Book } from "../../../packages/sdk/index.ts";
import type { ConsumerGroup } from "../../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { until } from "../../../testbed/until.ts";

/** So long that a test which waited for it would time out. */
export const ENDLESS_LEASE = { leaseMs: 3_600_000, commitMs: 5 };

export function range(count: number, from = 0) {
  return Array.from({ length: count }, (_, n) => from + n);
}

export function ascending(numbers: Iterable<number>) {
  return [...numbers].sort((a, b) => a - b);
}

export function fill(book: Book<number>, numbers: number[], keys = 50) {
  return book.append(numbers.map((n) => ({ data: n, key: `k${n % keys}` })));
}

/** Subscribes until the test ends. `ended` gives the error, or undefined on completion. */
export function watch<Value>(source: Observable<Value>) {
  const seen: Value[] = [];
  let end: (error?: unknown) => void;
  const ended = new Promise<unknown>((resolve) => (end = resolve));
  const subscription = source.subscribe({ next: (value) => seen.push(value), error: end!, complete: end! });
  defer(() => subscription.unsubscribe());
  return { seen, ended, stop: () => subscription.unsubscribe() };
}

export function gate() {
  let open: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  defer(() => open());
  return { opened, open: open! };
}

export function caughtUp(group: Pick<ConsumerGroup, "describe">) {
  return until("no lag", async () => (await group.describe()).lag === 0);
}

/** Waits until the members hold these numbers of partitions, least first, and gives each partition's owner. */
export async function spread(group: Pick<ConsumerGroup, "describe">, counts: number[]) {
  return until(`a spread of ${counts.join()}`, async () => {
    const { members, partitions } = await group.describe().catch(() => ({ members: [], partitions: [] }));
    const isSpread = ascending(members.map((member) => member.partitions.length)).join() === counts.join();
    return isSpread ? partitions.map(({ owner }) => owner) : undefined;
  });
}
