/*
 * What has yet to leave the disks, and since when. An erasure takes it off them: the command `erase` asks for one, and
 * `finishErasure` records that every server has done its part (see `janitor/deadline.ts`).
 *
 * Every erasure covers what was erased or deleted. Only a full one also covers what was trimmed or refused.
 */

/** An erasure is remembered for this many more, for a backup that has fallen behind. */
const KEPT_ERASURES = 16;

/** The log times of the first record or book that was erased or deleted, and of the first that was trimmed or refused. */
export interface Waiting {
  deletedSince?: number | undefined;
  trimmedSince?: number | undefined;
}

export interface Erasures {
  /** What no erasure has been asked for yet. */
  waiting: Waiting;
  /** The latest erasures, oldest first, each with the seq that asked for it and what it covers. */
  asked: (Waiting & { seq: number })[];
  /** The seqs that asked for the last full erasure, and for the last that every server has finished. */
  fullAt: number;
  finishedAt: number;
}

export function noErasures(): Erasures {
  return { waiting: {}, asked: [], fullAt: 0, finishedAt: 0 };
}

export function askErasure(erasures: Erasures, seq: number, isFull: boolean): void {
  const { asked, waiting } = erasures;
  asked.push({ seq, deletedSince: waiting.deletedSince, trimmedSince: isFull ? waiting.trimmedSince : undefined });
  erasures.waiting = { trimmedSince: isFull ? undefined : waiting.trimmedSince };
  if (isFull) erasures.fullAt = seq;
  if (asked.length <= KEPT_ERASURES) return;
  const oldest = asked.shift()!;
  if (oldest.seq > erasures.finishedAt) Object.assign(asked[0]!, earliestOf([oldest, asked[0]!]));
}

/** What is still on some disk. */
export function unfinished({ asked, waiting, finishedAt }: Erasures): Waiting {
  return earliestOf([waiting, ...asked.filter(({ seq }) => seq > finishedAt)]);
}

/** The time of the first deletion that the erasures past this seq cover. It is 0 if they are no longer all known. */
export function deletedSince({ asked }: Erasures, after: number): number | undefined {
  if (asked.length === KEPT_ERASURES && asked[0]!.seq > after) return 0;
  return earliestOf(asked.filter(({ seq }) => seq > after)).deletedSince;
}

export function earliestOf(all: Waiting[]): Waiting {
  const earliest = (field: keyof Waiting): number | undefined => {
    const times = all.flatMap((each) => each[field] ?? []);
    return times.length === 0 ? undefined : Math.min(...times);
  };
  return { deletedSince: earliest("deletedSince"), trimmedSince: earliest("trimmedSince") };
}
