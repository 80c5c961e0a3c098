import { partitionOf } from "../../../index.ts";
import type { Assignment, CursorProgress } from "../../membership/assignment.ts";
import type { KeySeqs } from "./runner.ts";

/** Stored with a cursor that an unfinished record holds back. Up to `through`, only `pending` is still to be done. */
interface Note {
  through: number;
  pending: number[];
}

/** The most that a seq and its comma take. */
const SEQ_BYTES = 17;

/** Computes a group's cursors, and the notes that let the next owner skip records that were finished out of order. */
export class GroupProgress {
  private readonly assignment: Assignment;
  private readonly notes: ReadonlyMap<number, Note>;
  private readonly pending: Set<number>;
  private readonly notedThrough: number;

  constructor(assignment: Assignment) {
    this.assignment = assignment;
    this.notes = assignment.notes as ReadonlyMap<number, Note>;
    const notes = [...this.notes.values()];
    this.pending = new Set(notes.flatMap(({ pending }) => pending));
    this.notedThrough = Math.max(0, ...notes.map(({ through }) => through));
  }

  /** Filters out the records that an earlier assignment finished. */
  due<Item extends { key?: string; seq: number }>(records: Item[]): Item[] {
    if (records.length === 0 || records[0]!.seq > this.notedThrough) return records;
    const throughOf = (record: Item): number => this.notes.get(partitionOf(record, this.assignment.of))?.through ?? 0;
    return records.filter((record) => record.seq > throughOf(record) || this.pending.has(record.seq));
  }

  /** The cursors and notes to commit, given that every record up to `reached` is finished, except `unfinished`. */
  at(reached: number, unfinished: KeySeqs[]): CursorProgress {
    const { of, noteBytes } = this.assignment;
    const open = new Map([...this.assignment.cursors.keys()].map((partition) => [partition, [] as number[]]));
    for (const { key, seqs } of unfinished) open.get(partitionOf({ key, seq: seqs[0]! }, of))!.push(...seqs);
    const most = Math.floor(noteBytes / SEQ_BYTES) - 3;
    const cursors = new Map<number, number>();
    const notes = new Map<number, Note>();
    for (const [partition, cursor] of this.assignment.cursors) {
      const old = this.notes.get(partition) ?? { through: cursor, pending: [] };
      const pending = [...open.get(partition)!, ...old.pending.filter((seq) => seq > reached)].sort((a, b) => a - b);
      const through = pending.length > most ? pending[most]! - 1 : Math.max(reached, old.through);
      cursors.set(partition, pending.length > 0 ? pending[0]! - 1 : through);
      if (pending.length > 0) notes.set(partition, { through, pending: pending.slice(0, most) });
    }
    return { cursors, notes };
  }
}
