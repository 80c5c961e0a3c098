import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { readIdentity } from "../../packages/log/disk/data-directory.ts";
import { FORMAT } from "../../packages/log/entry.ts";
import { readChanges } from "../../packages/sdk/internal.ts";
import { runCli } from "../../testbed/cli.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { collect } from "../client/records.ts";
import { ask, clientOf, NO_SERVER } from "../forgetting/disk.ts";
import { contentsOf, expectedIn, FORMATS, unpackSample } from "./sample.ts";

/** The log's order has each record once, and the feed both tenants. The imported one shares its seqs with the other. */
async function checkOrder(admin, contents) {
  const ordered = await collect(admin.allTenants().read({ hidden: true }));
  expect(ordered.map(({ seq }) => seq)).toEqual([...new Set(ordered.map(({ seq }) => seq))].sort((a, b) => a - b));
  for (const [name, books] of Object.entries(contents)) {
    const own = ordered.flatMap(({ tenant, imported, ...record }) =>
      tenant === name ? { ...record, ...imported } : [],
    );
    expect(JSON.parse(JSON.stringify(own))).toEqual(
      books.flatMap(({ records }) => records).sort((a, b) => a.seq - b.seq),
    );
  }
  const { tenants } = await readChanges(admin.allTenants(), { log: "main", after: 0, streams: [{ book: "orders" }] });
  expect(tenants.map(({ name }) => name)).toEqual(Object.keys(contents));
}

async function opensWhole(data, sample) {
  const { token, contents } = expectedIn(sample);
  const server = await startServer({ data });
  expect(readIdentity(data).format).toBe(FORMAT);
  const [admin, reader] = [await clientOf(server), await clientOf({ url: server.url, token })];
  expect(Object.keys(contents)).toEqual(["acme", "imported"]);
  expect(await contentsOf(admin)).toEqual(contents);
  await checkOrder(admin, contents);
  const last = (await collect(reader.tenant("acme").read())).at(-1);
  const repeat = { data: Uint8Array.of(0, 255), headers: { type: "bytes" } };
  const orders = admin.tenant("acme").book("orders");
  expect((await orders.append(repeat, { idempotencyKey: "once" })).last).toBe(last.seq);
  expect((await orders.append(repeat)).last).toBeGreaterThan(last.seq);
}

describe.each(FORMATS)("format %i", (format) => {
  test.each([true, false])("a data directory opens whole (with its index: %s)", async (hasIndex) => {
    const sample = unpackSample(format);
    await ask(NO_SERVER, "verify", "--data", join(sample, "data"));
    if (!hasIndex) rmSync(join(sample, "data", "index"), { recursive: true });
    await opensWhole(join(sample, "data"), sample);
  });

  test("a backup restores whole", async () => {
    const [sample, data] = [unpackSample(format), scratchDir()];
    await ask(NO_SERVER, "restore", join(sample, "backup"), "--data", data, "--resume-tokens");
    await opensWhole(data, sample);
  });

  test("an exported tenant imports whole", async () => {
    const [sample, server] = [unpackSample(format), await startServer()];
    await ask(server, "tenant", "import", join(sample, "tenant.jsonl"));
    const client = await clientOf(server);
    const recordsOf = (books) => books.map(({ records }) => records);
    expect(recordsOf((await contentsOf(client)).acme)).toEqual(recordsOf(expectedIn(sample).contents.imported));
  });
});

test.each(["serve", "verify"])("`weftlog %s` refuses a directory of a newer format by name", async (command) => {
  const data = join(unpackSample(FORMAT), "data");
  writeFileSync(join(data, "weftlog.json"), JSON.stringify({ format: FORMAT + 1 }));
  const { code, stderr } = await runCli([command, "--data", data]);
  expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringContaining(`is in format ${FORMAT + 1}`) });
});
