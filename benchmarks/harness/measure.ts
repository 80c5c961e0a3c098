import { readFileSync } from "node:fs";
import { defer } from "../../testbed/cleanup.ts";

export function quantile(values: readonly number[], fraction: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  return sorted[Math.min(sorted.length - 1, Math.floor(sorted.length * fraction))] ?? Number.NaN;
}

export function median(values: readonly number[]): number {
  return quantile(values, 0.5);
}

export async function elapsedSeconds(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return (performance.now() - start) / 1000;
}

/** Calls `task` with 0, 1, 2, …, `lanes` calls at a time, while `more` says so. Gives the number of calls. */
export async function inLanes(
  lanes: number,
  more: (index: number) => boolean,
  task: (index: number) => Promise<unknown>,
): Promise<number> {
  let next = 0;
  async function lane(): Promise<void> {
    while (more(next)) await task(next++);
  }
  await Promise.all(Array.from({ length: lanes }, lane));
  return next;
}

/** The result gives the share of the cores' time since this call that a virtual machine's host took for others. */
export function watchStolenTime(): () => number {
  const ticks = (): number[] => readFileSync("/proc/stat", "utf8").split(/\s+/, 9).slice(1).map(Number);
  const before = ticks();
  return () => {
    const spent = ticks().map((count, at) => count - before[at]!);
    return spent.at(-1)! / spent.reduce((sum, count) => sum + count);
  };
}

/** Linux counts a process's time in hundredths of a second. */
const MICROSECONDS_A_TICK = 10_000;

/** Microseconds so far, of all its threads, in user and in kernel mode. */
export function cpuOf(pid: number): number {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1)!.split(" ");
  return (Number(fields[11]) + Number(fields[12])) * MICROSECONDS_A_TICK;
}

/** A process's whole resident memory, and the most that it has ever had, in MB of 10^6 bytes. */
export function residentMemory(pid: number): { megabytes: number; peakMegabytes: number } {
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  const read = (field: RegExp): number => (Number(field.exec(status)?.[1]) * 1024) / 1e6;
  return { megabytes: read(/^VmRSS:\s+(\d+)/m), peakMegabytes: read(/^VmHWM:\s+(\d+)/m) };
}

const SAMPLE_MS = 20;

/** Samples a process's anonymous memory. The result stops the sampling and gives the peak, in MB of 10^6 bytes. */
export function watchAnonymousMemory(pid: number): () => number {
  let peakKib = 0;
  function sample(): void {
    const kib = /^RssAnon:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1];
    peakKib = Math.max(peakKib, Number(kib));
  }
  const timer = setInterval(sample, SAMPLE_MS);
  defer(() => clearInterval(timer));
  return () => {
    clearInterval(timer);
    sample();
    return (peakKib * 1024) / 1e6;
  };
}
