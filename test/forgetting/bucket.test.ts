import { rmSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { readManifest } from "../../packages/backup/manifest.ts";
import { startProxy } from "../../testbed/proxy.ts";
import { type S3, S3_KINDS, startS3, startS3Gate } from "../../testbed/s3.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { collect, dataOf, range } from "../client/records.ts";
import { bucketAt, bucketConformance } from "../conformance/bucket.ts";
import { backedUp, objectsWith, restored, serveWithBackup } from "./backups.ts";
import { ask, makeBook, NO_SERVER } from "./disk.ts";

describe("a folder", () => bucketConformance(() => join(scratchDir(), "backup")));

describe.each(S3_KINDS)("%s", (kind) => {
  let s3: S3;
  beforeAll(async () => void (s3 = await startS3(kind)));

  bucketConformance(() => s3.newLocation());

  test("appends go on while the bucket hangs, the backup says how far it is behind, and it restores a lost disk", async () => {
    const [location, proxy] = [s3.newLocation(), await startProxy((await startS3Gate(s3)).env.AWS_ENDPOINT_URL!)];
    const { server, client } = await serveWithBackup(location, { env: { AWS_ENDPOINT_URL: proxy.url } });
    const book = await makeBook(client, "acme", "book");
    await backedUp(client);
    proxy.stall();
    for (const n of range(20)) await book.append(range(50).map((m) => ({ data: [n, m], tags: [`t${m}`] })));
    await until("the lag to show", async () => (await client.status()).backup.behindSeconds > 1);
    const headers = { authorization: `Bearer ${server.token}` };
    expect(await (await fetch(`${server.url}/metrics`, { headers })).text()).toMatch(
      /^weftlog_backup_behind_seconds [1-9]/m,
    );
    proxy.resume();
    await backedUp(client);
    const records = await collect(book.read());
    await server.kill();
    rmSync(server.data, { recursive: true });
    expect(await collect((await restored(location)).tenant("acme").read())).toEqual(records);
  });

  test("after a kill at any request of an upload or a prune, it restores, and the next run completes the erasure", async () => {
    const [location, gate] = [s3.newLocation(), await startS3Gate(s3)];
    const { server, client } = await serveWithBackup(location, { env: gate.env, eraseWithin: "1s" });
    const book = await makeBook(client, "acme", "book");
    const [PACK, MANIFEST, DELETION] = [/^PUT .*\.pack/, /^PUT .*backup\.json/, /^DELETE/];
    const append = (round) => book.append({ data: round });
    const erase = (round) => book.erase({ key: `SECRET ${round}` });
    const rounds = [
      { act: append, at: [PACK], lands: true },
      { act: append, at: [MANIFEST], lands: true },
      // A prune reads a pack, writes a thinner one, names that in the manifest, and later deletes the original.
      { act: erase, at: [/^GET .*\.pack/, PACK], lands: true },
      { act: erase, at: [/^GET .*\.pack/, MANIFEST], lands: false },
      { act: erase, at: [DELETION], lands: false },
    ];
    for (const [round, { act, at, lands }] of rounds.entries()) {
      await book.append([
        { data: "SECRET", key: act === erase ? `SECRET ${round}` : "last" },
        { data: `kept ${round}` },
      ]);
      await backedUp(client);
      const caught = gate.catch(at, lands);
      await act(round);
      await caught;
      await server.kill();
      const again = await restored(location);
      const kept = (await dataOf(again.tenant("acme").read())).filter((data) => String(data).startsWith("kept"));
      expect(kept, `round ${round}`).toEqual(range(round + 1).map((n) => `kept ${n}`));
      await Promise.all([again.close(), server.restart()]);
    }
    await book.erase({ key: "last" });
    await backedUp(client, Date.now());
    const records = await collect(book.read());
    await server.stop();
    expect(await objectsWith(location, "SECRET")).toEqual([]);
    expect(await collect((await restored(location)).tenant("acme").read())).toEqual(records);
  });

  test("while the bucket refuses to delete, the backup does not claim the erasure", async () => {
    const [location, gate] = [s3.newLocation(), await startS3Gate(s3)];
    const { client } = await serveWithBackup(location, { env: gate.env, eraseWithin: "1s" });
    const book = await makeBook(client, "acme", "book");
    await book.append({ data: "SECRET", key: "k" });
    await backedUp(client);
    gate.refuses = /^DELETE/;
    await book.erase({ key: "k" });
    const erasedAtMs = Date.now();
    const { erasedUntil } = await until("the deadline to pass", async () => {
      const { backup } = await client.status();
      return backup.trouble && Date.parse(backup.restorableFrom) > erasedAtMs && backup;
    });
    expect(Date.parse(erasedUntil)).toBeLessThanOrEqual(erasedAtMs);
    gate.refuses = undefined;
    await backedUp(client, erasedAtMs);
    await client.close();
    expect(await objectsWith(location, "SECRET")).toEqual([]);
  });

  test("`weftlog backup` writes to it, and a restore names an object that is damaged or missing", async () => {
    const [location, server] = [s3.newLocation(), await startServer()];
    await ask(server, "backup", location);
    const bucket = await bucketAt(location);
    const { name } = (await readManifest(bucket))!.manifest.logs[0]!.packs[0]!;
    const restore = () => ask(NO_SERVER, "restore", location, "--data", scratchDir());
    await bucket.put(name, (await bucket.get(name))!.bytes.subarray(1));
    await expect(restore()).rejects.toThrow(`${location}/${name} is damaged`);
    await bucket.delete(name);
    await expect(restore()).rejects.toThrow(`${location}/${name} is missing`);
    await expect(ask(server, "backup", "s3://no-such-bucket/x")).rejects.toThrow(/no-such-bucket\/x.*does not exist/);
  });

  test("neither `weftlog backup` nor another server writes to a continuous backup", async () => {
    const location = s3.newLocation();
    const { server, client } = await serveWithBackup(location);
    await backedUp(client);
    await expect(ask(server, "backup", location, "--prune")).rejects.toThrow("only its server writes");
    await server.stop();
    await expect(serveWithBackup(location)).rejects.toThrow(`${location} is a backup of another server`);
  });
});
