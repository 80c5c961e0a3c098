import { gzipSync } from "node:zlib";
import { beforeAll, expect, test } from "vitest";
import { connect } from "../../packages/sdk/index.ts";
import { runCli } from "../../testbed/cli.ts";
import { startProxy } from "../../testbed/proxy.ts";
import { type Server, startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { type Cli, cliOf, fileOf, words } from "./user.ts";

const TENANTS = ["a", "b", "c"];
let server: Server;
let cli: Cli;

beforeAll(async () => {
  server = await startServer();
  cli = cliOf(server);
});

/** JSON Lines numbered from `start`, which go to the tenants in turn. */
function numbered(start: number, end: number) {
  const numbers = Array.from({ length: end - start }, (_, index) => start + index);
  return numbers.map((n) => `{"t":"${TENANTS[n % 3]}","n":${n}}\n`).join("");
}

async function storedNumbers(target: Server, book: string) {
  const client = await connect({ url: target.url, token: target.token });
  const stored: number[][] = [];
  try {
    for (const tenant of TENANTS) {
      const numbers: number[] = [];
      for await (const { data } of client.tenant(tenant).book<{ n: number }>(book).read()) numbers.push(data.n);
      stored.push(numbers);
    }
  } finally {
    await client.close();
  }
  return stored;
}

async function expectEachOnce(target: Server, book: string, count: number) {
  const all = Array.from({ length: count }, (_, n) => n);
  expect(await storedNumbers(target, book)).toEqual(TENANTS.map((_, turn) => all.filter((n) => n % 3 === turn)));
}

function advisedFlags(stderr: string) {
  return words(/ with (--skip \d+(?: --resume \S+)?)/.exec(stderr)![1]!);
}

test("imports a gzipped table as a spreadsheet saves it, with keys, tags and repeated rows", async () => {
  const text = "Orders;;\r\n\r\nCustomer;Land;Cost\r\nZoë;DE;1,50\r\nZoë;DE;1,50\r\n;;007\r\n";
  const file = fileOf("orders.csv.gz", gzipSync(Buffer.from(text, "latin1")));
  const { code, stdout, stderr } = await cli.run([
    "import",
    file,
    ...words("--tenant shop --book orders --key customer --tag Land --encoding windows-1252"),
  ]);
  expect([code, stdout]).toEqual([0, 'Imported 3 rows into book "orders" of tenant "shop".\n']);
  expect(stderr).toMatch(/^The header is on line 3.*\n$/);
  const repeated = { key: "Zoë", tags: ["Land:DE"], data: { Customer: "Zoë", Land: "DE", Cost: "1,50" } };
  const records = await cli.records(words("--tenant shop --book orders"));
  expect(records).toMatchObject([repeated, repeated, { tags: [], data: { Cost: "007" } }]);
  expect(records[2]).not.toHaveProperty("key");
});

test("imports a JSON array from stdin with every digit, by dotted paths", async () => {
  const row = '{"org":{"id":9007199254740993},"e":1e400,"on":["x","y"]}';
  const result = await cli.json(words("import - --tenant-from org.id --book big --key e --tag on"), `[${row}]`);
  expect(result).toEqual({ imported: 1, skipped: 0 });
  expect(await cli.ok(words("read --tenant 9007199254740993"))).toContain(
    `"tags":["on:x","on:y"],"key":"1e400","data":${row}}`,
  );
});

test("a misspelt field or a missing file stops it before anything is made", async () => {
  for (const input of ["name\nx\n", '{"name":"x"}']) {
    const outcome = await cli.run(words("import - --tenant never --book b --key nme"), input);
    expect(outcome).toMatchObject({ code: 1, stderr: expect.stringMatching(/"nme".*name.*\nNothing was imported/) });
  }
  expect((await cli.run(words("import absent.csv --tenant never --book b"))).stderr).toContain("no such file");
  expect(await cli.json(words("tenant list --prefix never"))).toEqual({ tenants: [] });
});

test("a token that may only append imports into a book that exists", async () => {
  await cli.ok(words("import - --tenant own --book in"), "a\n");
  const { token } = await cli.json(words("token create --tenant own --scope append"));
  const writer = cliOf({ url: server.url, token });
  expect(await writer.json(words("import - --tenant own --book in"), "a\nx\n")).toMatchObject({ imported: 1 });
  expect((await writer.run(words("import - --tenant own --book out"), "a\nx\n")).stderr).toContain("(not_found)");
});

test("streams a file far larger than its heap", async () => {
  const file = fileOf("large.csv", `a,b\n${`${"x".repeat(4000)},y\n`.repeat(20_000)}`);
  const env = { ...cli.env, NODE_OPTIONS: "--max-old-space-size=56" };
  const { stdout, stderr } = await runCli(["import", file, ...words("--tenant large --book b --json")], { env });
  expect(stdout, stderr).toBe('{"imported":20000,"skipped":0}\n');
});

test("after a broken row, the advised --skip gives each row once", async () => {
  const args = words("import - --tenant-from t --book broken");
  const { code, stderr } = await cli.run(args, `${numbered(0, 12_345)}{"t":\n${numbered(12_346, 13_000)}`);
  expect(code).toBe(1);
  expect(stderr).toMatch(/line 12346: .*\n12,345 rows went in.* --skip 12345\n/);
  await cli.ok([...args, ...advisedFlags(stderr)], numbered(0, 13_000));
  await expectEachOnce(server, "broken", 13_000);
});

test("after one of several tenants refused, the advice gives each row once", async () => {
  const args = words("import - --tenant-from t --book partial");
  await cli.ok(words("tenant create b"));
  const { token } = await cli.json(words("token create --tenant b"));
  const { code, stdout } = await cliOf({ url: server.url, token }).run([...args, "--json"], numbered(0, 30));
  const { imported, skip, resume } = JSON.parse(stdout);
  expect([code, imported, skip]).toEqual([1, 10, 0]);
  expect((await cli.run([...args, "--resume", resume], numbered(1, 31))).stderr).toContain("belongs to other rows");
  expect(await cli.json([...args, "--resume", resume], numbered(0, 30))).toMatchObject({ imported: 20 });
  await expectEachOnce(server, "partial", 30);
});

/** Starts an import from a pipe that stays open, and waits until its first 30 rows are in. */
async function startImport(user: Cli, target: Server, book: string) {
  const args = words(`import - --tenant-from t --book ${book} --retry-for 1s`);
  const child = user.start(args);
  child.process.stdin.write(numbered(0, 30));
  const stored = (count: number) =>
    until(`${count} rows`, async () => (await storedNumbers(target, book).catch(() => [])).flat().length === count);
  await stored(30);
  return { args, child, stored };
}

test("after Ctrl-C, the advised --skip gives each row once", async () => {
  const { args, child } = await startImport(cli, server, "stopped");
  child.process.kill("SIGINT");
  expect((await child.exited).code).toBe(130);
  expect(advisedFlags(child.stderr)).toEqual(["--skip", "30"]);
  await cli.ok([...args, "--skip", "30"], numbered(0, 60));
  await expectEachOnce(server, "stopped", 60);
});

test.each(["Ctrl-C", "a lost server"])(
  "after %s with rows written but unanswered, the advice gives each once",
  async (end) => {
    const own = await startServer();
    const proxy = await startProxy(own.url);
    const { args, child, stored } = await startImport(cliOf({ url: proxy.url, token: own.token }), own, "doubt");
    proxy.stall("replies");
    child.process.stdin.write(numbered(30, 60));
    await stored(60);
    await own.kill();
    if (end === "Ctrl-C") child.process.kill("SIGINT");
    else proxy.cut();
    expect((await child.exited).code).toBe(end === "Ctrl-C" ? 130 : 3);
    expect(child.stderr).toMatch(/did not answer.*--skip 30 --resume/);
    await own.restart();
    await cliOf(own).ok([...args, ...advisedFlags(child.stderr)], numbered(0, 90));
    await expectEachOnce(own, "doubt", 90);
  },
);
