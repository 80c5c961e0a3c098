/*
 * A server passes far more bytes through buffers than its heap holds. V8 counts them against the heap's limit, which it
 * sets at a small multiple of the heap: left alone, it collects the whole heap several times a second. Only the `weftlog`
 * command's own processes are tuned, and never a program that embeds the log.
 */
import { PerformanceObserver } from "node:perf_hooks";
import { getHeapStatistics, setFlagsFromString } from "node:v8";

const HEADROOM_BYTES = 128 * 1024 * 1024;
const MIN_GROWTH_PERCENT = 50;

/** V8 takes the growth as a share, so that must follow the heap: one set for a small heap would let a large one balloon. */
export function tuneGarbageCollection(): void {
  let percent = 0;
  new PerformanceObserver(() => {
    const wanted = Math.max(Math.ceil((100 * HEADROOM_BYTES) / getHeapStatistics().used_heap_size), MIN_GROWTH_PERCENT);
    if (Math.abs(wanted - percent) < percent / 4) return;
    percent = wanted;
    setFlagsFromString(`--heap-growing-percent=${percent}`);
  }).observe({ entryTypes: ["gc"] });
}
