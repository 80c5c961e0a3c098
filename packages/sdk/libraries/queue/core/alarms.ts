/** A queue's alarms: named log times at which a consumer must act, though no message is ready. Schedules set them. */
import { Heap, type Placed } from "../../../../primitives/heap.ts";

export interface Alarm extends Placed {
  readonly name: string;
  readonly atMs: number;
  /** The seq of the entry that set it. */
  readonly seq: number;
}

/** Sets an alarm, or with `null` clears it. With `replaces`, it counts only if the entry of that seq set the alarm. */
export interface AlarmEntry {
  type: "alarm";
  name: string;
  atMs: number | null;
  replaces?: number;
}

export class Alarms {
  readonly byName: Map<string, Alarm> = new Map();
  private readonly byTime: Heap<Alarm> = new Heap<Alarm>((a, b) => a.atMs - b.atMs);

  get nextAtMs(): number {
    return this.byTime.first?.atMs ?? Infinity;
  }

  apply({ name, atMs, replaces }: Omit<AlarmEntry, "type">, seq: number): void {
    const old = this.byName.get(name);
    if (replaces !== undefined && replaces !== old?.seq) return;
    if (old !== undefined) this.byTime.remove(old);
    this.byName.delete(name);
    if (atMs === null) return;
    const alarm = { name, atMs, seq, place: 0 };
    this.byName.set(name, alarm);
    this.byTime.add(alarm);
  }

  /** The earliest `limit` of those that are due. */
  dueAt(timeMs: number, limit: number): Alarm[] {
    const due: Alarm[] = [];
    while (due.length < limit && this.nextAtMs <= timeMs) {
      due.push(this.byTime.first!);
      this.byTime.remove(due.at(-1)!);
    }
    for (const alarm of due) this.byTime.add(alarm);
    return due;
  }
}
