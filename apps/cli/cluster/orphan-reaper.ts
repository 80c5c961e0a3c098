/*
 * A process that outlives `weftlog cluster` by a moment, so that killing that leaves no orphans. It reads lines of
 * "+PID" and "-PID". When its input ends, however that came about, it kills what is still listed.
 */
import { createInterface } from "node:readline";

export type ReaperCommand = `${"+" | "-"}${number}\n`;

const pids = new Set<number>();
for await (const line of createInterface({ input: process.stdin })) {
  if (line.startsWith("+")) pids.add(Number(line.slice(1)));
  else pids.delete(Number(line.slice(1)));
}
for (const pid of pids) {
  try {
    process.kill(pid, "SIGKILL");
  } catch {
    // It has ended already.
  }
}
