import { textOf } from "../../wire/bytes.ts";
import { parseTraceparent, TRACEPARENT } from "../../wire/telemetry.ts";
import { writeSnapshot } from "../bookkeeping/snapshot.ts";
import { JsonText, type LogRecord, type NewRecord } from "../index.ts";
import { withTrace } from "../telemetry/headers.ts";
import type { Backlog } from "./backlog.ts";
import type { Bodies } from "./bodies.ts";
import type { Ledger } from "./ledger.ts";
import { packState } from "./packing.ts";
import { BASE_TAG, delayedTag, ENTRY_TAG, KEPT_TAG, PUSH_HEADERS, pushTag, SNAPSHOT_TAG } from "./records.ts";
import type { Slot } from "./state.ts";

/** Either is reason enough for a snapshot, once the work is also twice the weight of what it would hold. */
const EVERY_ENTRIES = 1024;
const EVERY_WEIGHT = 16_384;
const QUIET_MS = 1000;
const MAX_MOVE_MESSAGES = 1000;
const MAX_MOVE_BYTES = 2 * 1024 * 1024;

/** Bounds a queue's book. Any handle that writes entries may do it, and several at once do no harm. */
export class Compactor {
  private readonly ledger: Ledger;
  private readonly backlog: Backlog;
  private readonly bodies: Bodies;
  /** Handles differ, so that the first to be due usually acts alone. */
  private readonly patience: number = 1 + Math.random() / 2;
  private running: Promise<void> | undefined;
  private timer: ReturnType<typeof setTimeout> | undefined;
  private notBeforeMs: number = 0;
  /** Finished before the last snapshot, and perhaps held back by messages that were then too young to move. */
  private heldWeight: number = 0;

  constructor(ledger: Ledger, backlog: Backlog, bodies: Bodies) {
    this.ledger = ledger;
    this.backlog = backlog;
    this.bodies = bodies;
  }

  /** Called after each of the handle's own entries. */
  consider(): void {
    const { entries, finishedWeight, liveWeight, baseAt } = this.ledger.state;
    const isEnough = Math.max(entries / EVERY_ENTRIES, finishedWeight / EVERY_WEIGHT) >= this.patience;
    if (isEnough && entries + finishedWeight >= 2 * liveWeight * this.patience) this.start(baseAt);
    this.timer ??= setTimeout(() => this.considerQuiet(this.ledger.state.entries === entries), QUIET_MS);
  }

  async stop(): Promise<void> {
    this.notBeforeMs = Infinity;
    await this.running;
    clearTimeout(this.timer);
  }

  /** A queue that has fallen quiet is tidied once, if that frees more than it copies. */
  private considerQuiet(isQuiet: boolean): void {
    const { finishedWeight, liveWeight, position } = this.ledger.state;
    this.timer = undefined;
    if (this.notBeforeMs === Infinity || finishedWeight + this.heldWeight <= liveWeight) return;
    if (isQuiet && this.running === undefined) this.start(position);
    else this.consider();
  }

  private start(oldUpTo: number): void {
    if (this.running !== undefined || performance.now() < this.notBeforeMs) return;
    const { position, finishedWeight } = this.ledger.state;
    this.heldWeight = oldUpTo < position ? finishedWeight : 0;
    this.running = this.compact(oldUpTo)
      // A rival won, the server is away or the token may not trim. Nothing is lost, and a later try makes up for it.
      .catch(() => void (this.notBeforeMs = Math.max(this.notBeforeMs, performance.now() + QUIET_MS)))
      .finally(() => (this.running = undefined));
  }

  private async compact(oldUpTo: number): Promise<void> {
    const { ledger } = this;
    await ledger.checkSame();
    const old = [...ledger.state.slots.values()].filter(({ since }) => since <= oldUpTo);
    for (const batch of batchesOf(old)) await this.move(batch);
    const { position: after, baseAt: previous } = ledger.state;
    const snapshot = await writeSnapshot(ledger.book, SNAPSHOT_TAG, packState(ledger.state), ledger.signal);
    await ledger.write({ type: "base", after, snapshot }, [], [{ tag: BASE_TAG, after }]);
    await this.trim(previous);
  }

  private async move(slots: Slot[]): Promise<void> {
    const records = await this.bodies.records(slots, false);
    if (records.size === 0) return;
    await this.ledger.write({ type: "move", ids: [...records.keys()] }, [...records.values()].map(copyOf));
  }

  /** Entries stay a snapshot behind, so that a trim seldom overtakes a handle that follows them. */
  private async trim(entriesThrough: number): Promise<void> {
    await this.backlog.refresh();
    const { book, state, signal } = this.ledger;
    const { lasts, position } = this.backlog;
    const spent = new Map([[KEPT_TAG, state.position]]);
    // A push that races with this lies past `position`.
    for (const [each, { cursor }] of state.subQueues.entries()) {
      spent.set(pushTag(each), lasts[each]! > cursor ? cursor : position);
    }
    for (const { id, at, partition } of state.slots.values()) {
      const tag = at === id ? pushTag(partition) : KEPT_TAG;
      spent.set(tag, Math.min(spent.get(tag)!, at - 1));
    }
    for (const each of state.subQueues.keys()) spent.set(delayedTag(each), spent.get(pushTag(each))!);
    for (const tag of [ENTRY_TAG, BASE_TAG, SNAPSHOT_TAG]) spent.set(tag, entriesThrough);
    const all = Math.min(...spent.values());
    const { tags } = await book.tail({ tag: [...spent.keys()], signal });
    const ahead = tags.filter(({ tag, last }) => last > all && spent.get(tag)! > all);
    await Promise.all(ahead.map(({ tag }) => book.trim({ tag, through: spent.get(tag)!, signal })));
    if (all > 0) await book.trim({ through: all, signal });
  }
}

function copyOf({ raw, binary, headers }: LogRecord): NewRecord {
  const copy = { tags: [KEPT_TAG], headers: PUSH_HEADERS, data: binary ? raw : new JsonText(textOf(raw)) };
  return withTrace(copy, parseTraceparent(headers?.[TRACEPARENT]));
}

/** So many at a time as are safe to hold with their data. */
export function* batchesOf(slots: readonly Slot[]): Generator<Slot[], void> {
  let batch: Slot[] = [];
  let bytes = 0;
  for (const slot of slots) {
    bytes += slot.bytes;
    if (batch.push(slot) < MAX_MOVE_MESSAGES && bytes < MAX_MOVE_BYTES) continue;
    yield batch;
    [batch, bytes] = [[], 0];
  }
  if (batch.length > 0) yield batch;
}
