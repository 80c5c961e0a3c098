/** Sorts that pause often, since sorting a memtable's streams in one go would block requests. */

/** The most keys that `sortedLazily` sorts without first splitting them. */
const SORTED_AT_ONCE = 8192;
const MOST_DIGIT_BITS = 11;
/** A radix sort pauses after this many items. */
const SLICE_ITEMS = 8192;
/** Up to this many items, comparing them is quicker than a radix sort. */
const FEW_ITEMS = 16;

/** A stable radix sort by a u32 key. It may overwrite `items`. */
export function* sortedByKey(items: Uint32Array, keyOf: (item: number) => number): Generator<undefined, Uint32Array> {
  const count = items.length;
  if (count <= FEW_ITEMS) return items.sort((a, b) => keyOf(a) - keyOf(b));
  // Each key moves with its item, so every pass reads memory in order.
  const memory = new Uint32Array(3 * count);
  let sorted = { items, keys: memory.subarray(0, count) };
  let spare: typeof sorted = { items: memory.subarray(count, 2 * count), keys: memory.subarray(2 * count) };
  let usedBits = 0;
  yield* inSlices(count, (start, end) => {
    for (let at = start; at < end; at++) usedBits |= memory[at] = keyOf(items[at]!);
  });
  const digitBits = Math.min(32 - Math.clz32(count), MOST_DIGIT_BITS);
  const mask = (1 << digitBits) - 1;
  for (let bits = 0; bits < 32 - Math.clz32(usedBits); bits += digitBits) {
    const [from, to, shift] = [sorted, spare, bits];
    const starts = new Uint32Array(mask + 2);
    yield* inSlices(count, (start, end) => {
      for (let at = start; at < end; at++) starts[((from.keys[at]! >>> shift) & mask) + 1]!++;
    });
    for (let digit = 1; digit <= mask; digit++) starts[digit]! += starts[digit - 1]!;
    yield* inSlices(count, (start, end) => {
      for (let at = start; at < end; at++) {
        const place = starts[(from.keys[at]! >>> shift) & mask]!++;
        to.keys[place] = from.keys[at]!;
        to.items[place] = from.items[at]!;
      }
    });
    [sorted, spare] = [to, from];
  }
  return sorted.items;
}

/** Calls `work` on each slice of the numbers below `count`, and pauses between two. */
export function* inSlices(count: number, work: (start: number, end: number) => void): Generator<undefined, void> {
  for (let start = 0; start < count; start += SLICE_ITEMS) {
    if (start > 0) yield;
    work(start, Math.min(start + SLICE_ITEMS, count));
  }
}

/** A quicksort that does only the work that the next key needs. */
export function* sortedLazily(keys: string[]): Generator<string, void> {
  const parts = [keys];
  for (let part = parts.pop(); part !== undefined; part = parts.pop()) {
    const stride = Math.ceil(part.length / 64);
    const sample = part.length > SORTED_AT_ONCE ? part.filter((_, at) => at % stride === 0).sort() : [];
    const pivot = sample[sample.length >> 1];
    const low = pivot === undefined ? [] : part.filter((key) => key < pivot);
    const high = pivot === undefined ? [] : part.filter((key) => key >= pivot);
    // A tenant can choose tags so that every split is uneven, which would take quadratic time.
    if (Math.min(low.length, high.length) <= part.length / 8) yield* part.sort();
    else parts.push(high, low);
  }
}
