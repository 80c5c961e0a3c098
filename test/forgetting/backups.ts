import { restore } from "../../apps/cli/backup/restore.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { bucketAt } from "../conformance/bucket.ts";
import { clientOf, embed } from "./disk.ts";

/** A backup's steps are shares of the deadline, so a short one makes a test quick. */
export async function serveWithBackup(location: string, { eraseWithin = "5s", ...options } = {}) {
  const server = await startServer({ ...options, args: ["--backup-to", location, "--erase-within", eraseWithin] });
  return { server, client: await clientOf(server) };
}

/** Waits until the backup has every write, and until all that was deleted by `erasedAtMs` has left it and the disks. */
export function backedUp(client, erasedAtMs = 0) {
  const isPast = (time) => Date.parse(time) > erasedAtMs;
  return until("the backup", async () => {
    const { backup, logs } = await client.status();
    const isErased = isPast(backup?.erasedUntil) && logs.every(({ erasedUntil }) => isPast(erasedUntil));
    // The status comes by heartbeats, so it may be from before the last write.
    const hasAll = logs.every(({ position }, log) => backup?.positions[log] >= position);
    return isErased && hasAll && backup;
  });
}

/** An admin's client of a new server that was restored from there. */
export async function restored(location: string, time?: string) {
  const data = scratchDir();
  await restore(location, data, { until: time === undefined ? undefined : new Date(time) });
  return (await embed({ data })).client;
}

export async function objectsWith(location: string, text: string) {
  const [bucket, found] = [await bucketAt(location), [] as string[]];
  for (const name of await bucket.list())
    if (Buffer.from((await bucket.get(name))?.bytes ?? []).includes(text)) found.push(name);
  return found;
}
