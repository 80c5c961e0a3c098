import { listAt } from "../../../primitives/list-at.ts";
import { inSlices, sortedLazily } from "./sliced-sort.ts";

/** The number of the empty tag, which stands for all the records of a book or a tenant. */
export const NO_TAG: number = 0;

/** Ranking pauses after this many tags. */
const SLICE_TAGS = 256;

/** Numbers the tags of a memtable, so that each is kept and sorted once, however many streams have it. */
export class TagNumbers {
  /** By number, as byte texts. */
  readonly tags: string[] = [""];
  /** Their total length. */
  bytes: number = 0;
  private readonly numbers: Map<string, number> = new Map([["", NO_TAG]]);

  find(tag: string): number | undefined {
    return this.numbers.get(tag);
  }

  add(tag: string): number {
    const known = this.numbers.get(tag);
    if (known !== undefined) return known;
    this.bytes += tag.length;
    this.numbers.set(tag, this.tags.length);
    return this.tags.push(tag) - 1;
  }

  /** Returns each tag's place in the order of streams, where a shorter tag comes first. It pauses often. */
  *ranks(): Generator<undefined, Uint32Array> {
    const { tags } = this;
    const byLength = new Map<number, string[]>();
    yield* inSlices(tags.length, (start, end) => {
      for (const tag of tags.slice(start, end)) listAt(byLength, tag.length).push(tag);
    });
    const ranks = new Uint32Array(tags.length);
    let rank = 0;
    for (const [, ofLength] of [...byLength].sort(([a], [b]) => a - b)) {
      for (const tag of sortedLazily(ofLength)) {
        ranks[this.numbers.get(tag)!] = rank;
        if (++rank % SLICE_TAGS === 0) yield;
      }
    }
    return ranks;
  }
}
