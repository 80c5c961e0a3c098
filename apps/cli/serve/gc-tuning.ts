/*
 * A server moves far more bytes through buffers than it keeps on the heap. V8 counts them towards the next full garbage
 * collection, whose threshold is a small multiple of the heap, so untuned it runs several full collections a second.
 * Only the `weftlog` command's own processes are tuned, never a program that embeds the log.
 */
import { executionAsyncResource } from "node:async_hooks";
import { PerformanceObserver } from "node:perf_hooks";
import { getHeapStatistics, setFlagsFromString } from "node:v8";

const HEADROOM_BYTES = 128 * 1024 * 1024;
const MIN_GROWTH_PERCENT = 50;

/**
 * One of the objects that `process.nextTick` makes. A full collection that finds none alive frees their hidden classes,
 * and from then on V8 builds each by a slow path. An HTTP request makes several, which then costs 5% of its time.
 */
const keptTicks: object[] = [];

/** Keeps HEADROOM_BYTES between collections. V8 takes a percentage, so that is recomputed as the heap changes size. */
export function tuneGarbageCollection(): void {
  // After a burst in which frames outlive a young collection, V8 would put all later ones in the old generation. There a
  // dead frame keeps all that it points to alive, which made young collections several times as long.
  setFlagsFromString("--no-allocation-site-pretenuring");
  process.nextTick(() => keptTicks.push(executionAsyncResource()));
  let percent = 0;
  new PerformanceObserver(() => {
    const heapBytes = getHeapStatistics().used_heap_size;
    const wanted = Math.max(Math.ceil((100 * HEADROOM_BYTES) / heapBytes), MIN_GROWTH_PERCENT);
    if (Math.abs(wanted - percent) < percent / 4) return;
    percent = wanted;
    setFlagsFromString(`--heap-growing-percent=${percent}`);
  }).observe({ entryTypes: ["gc"] });
}
