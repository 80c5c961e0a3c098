/*
 * A separate process that kills the children of `weftlog cluster` if that is itself killed. It reads "+PID" and "-PID"
 * lines from stdin. When stdin closes, for any reason, it kills the processes that are still listed.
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
