import { beforeAll, expect, test } from "vitest";
import { connect } from "../../packages/sdk/index.ts";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { CLI_MAIN } from "../../testbed/checkout.ts";
import { run } from "../../testbed/child.ts";
import { runCli } from "../../testbed/cli.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { type Server, startServer } from "../../testbed/server.ts";
import { type Cli, cliOf, fileOf, words } from "./user.ts";

let server: Server;
let cli: Cli;

beforeAll(async () => {
  server = await startServer();
  cli = cliOf(server);
  await cli.ok(words("tenant create acme"));
});

test("help has examples and exit codes, and a wrong command line exits with 2", async () => {
  expect(await runCli(["--help"])).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/Examples:[^]*Exit codes:/),
  });
  const wrong = ["reed", "read --tenant a --after 1.5", "read --tenant a --since 2031-02-30", "import - --book b"];
  for (const line of wrong) expect(await cli.run(words(line)), line).toMatchObject({ code: 2, stdout: "" });
});

test("a refusal exits with 1 and names its code, and a lost server with 3", async () => {
  const refused = await cliOf({ url: server.url, token: "wrong" }).run(["status"]);
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining("(unauthenticated)") });
  const gone = await startServer();
  await gone.stop();
  expect(await cliOf(gone).run(["status"])).toMatchObject({ code: 3, stderr: expect.stringContaining(gone.url) });
});

test("status", async () => {
  expect(await cli.json(["status"])).toMatchObject({ mode: "embedded" });
  expect(await cli.ok(["status"])).toMatch(/mode +embedded[^]*SHARD/);
});

test("functions", async () => {
  await using client = await connect({ url: server.url, token: server.token });
  const app = functions(client.tenant("acme"), "orders");
  let isBroken = true;
  const pay = () => (isBroken ? Promise.reject(new Error("no \u001b[2Jfunds")) : "paid");
  await app.serve(
    { order: async (input, call) => [input, await call.step("pay", pay), await call.waitFor("go")] },
    { retry: { attempts: 1 } },
  );
  const line = (text) => words(`function ${text} --tenant acme --app orders`);
  const started = await cli.run(line("start order --id a --input null --wait"));
  expect(started).toMatchObject({ code: 1, stderr: expect.stringContaining("Error: no \\u001b[2Jfunds") });
  const shown = await cli.ok(line("show a"));
  expect(shown).toMatch(/state +failed[^]*step +pay +failed/);
  expect(shown).not.toContain("\u001b");
  isBroken = false;
  await cli.ok(line("retry a"));
  await cli.ok(line("signal a go --value [1]"));
  expect(await app.result("a")).toEqual([null, "paid", [1]]);
  await app.start("ordre", null, { id: "b" });
  expect(await cli.ok(line("list"))).toMatch(/b +ordre +pending .* a worker that serves "ordre"\na +order +succeeded/);
  expect(await cli.json(line("list --stuck"))).toEqual({ invocations: [] });
  expect(await cli.json(line("cancel b"))).toMatchObject({ state: "cancelled" });
  expect(await cli.ok(words("function apps --tenant acme"))).toMatch(/orders +order,ordre/);
});

test("tenants", async () => {
  expect(await cli.json(words("tenant create brief --weight 2"))).toMatchObject({ created: true, weight: 2 });
  await cli.ok(words('tenant update brief --unset weight --quota {"books":5}'));
  const shown = await cli.json(words("tenant show brief"));
  expect([shown.weight, shown.quota]).toEqual([undefined, { books: 5 }]);
  await cli.ok(words('defaults update --quota {"books":1000,"tags":1000000}'));
  expect(await cli.ok(words("tenant usage brief"))).toMatch(/quota +{"books":5,"tags":1000000}\nstoredBytes +0/);
  expect(await cli.ok(words("defaults update --unset quota"))).toContain("There is no default quota.");
  expect(await cli.json(words("tenant list --prefix br"))).toEqual({ tenants: [shown] });
  await cli.ok(words("tenant delete brief"));
  expect(await cli.ok(words("tenant list"))).toMatch(/^NAME .*\nacme .*\n$/);
});

test("tokens", async () => {
  const token = (await cli.ok(words("token create --tenant acme --scope read --expires 1h"))).trim();
  const reader = cliOf({ url: server.url, token });
  expect((await reader.run(words("book create x --tenant acme"))).stderr).toContain("(forbidden)");
  const { tokens } = await cli.json(words("token list --tenant acme"));
  expect(tokens).toMatchObject([{ scopes: ["read"] }]);
  expect(await cli.ok(["token", "show", "--tenant", "acme", "--", tokens[0].id])).toContain("expiresAt");
  await cli.ok(["token", "delete", "--tenant", "acme", "--", tokens[0].id]);
  expect((await reader.run(words("read --tenant acme"))).stderr).toContain("(unauthenticated)");
});

test("narrow tokens, admin tokens, and the flags for JWTs", async () => {
  const line = "token create --tenant acme --name ann --book a,b --book c --tag user:ann";
  const { id, ...made } = await cli.json(words(line));
  expect(made).toMatchObject({ name: "ann", books: ["a,b", "c"], tags: ["user:ann"] });
  const ops = await cli.json(words("token create --admin --name ops"));
  const [listed, admins, half] = await Promise.all([
    cli.ok(words("token list --tenant acme")),
    cli.json(words("token list --admin")),
    cli.run(["serve", "--jwt-jwks", "keys.json", "--data", scratchDir()]),
  ]);
  expect(listed).toMatch(/ann .* user:ann .* admin\n/);
  expect(admins).toMatchObject({ tokens: [{ name: "ops", admin: true }] });
  expect(half).toMatchObject({ code: 2, stderr: expect.stringContaining("Give all three") });
  await Promise.all([
    cli.ok(words(`token delete --tenant acme ${id}`)),
    cli.ok(words(`token delete --admin --cascade ${ops.id}`)),
  ]);
});

test("service tokens", async () => {
  expect(await cli.run(words("token create --name billing"))).toMatchObject({ code: 2 });
  const { id, token } = await cli.json(words("token create --service --name billing --tenant-prefix ac --scope read"));
  expect(await cliOf({ url: server.url, token }).json(words("tenant list"))).toMatchObject({
    tenants: [{ name: "acme" }],
  });
  expect(await cli.ok(words("token list --service"))).toMatch(/billing +ac\* +read/);
  expect(await cli.json(words(`token delete --service ${id}`))).toEqual({ id, deleted: true });
});

test("books", async () => {
  const book = (line: string) => cli.json(words(`book ${line} --tenant acme`));
  expect(await book('create logs --metadata {"a":1}')).toMatchObject({ created: true, metadata: { a: 1 } });
  await book("update logs --retention 2d --unset metadata");
  expect(await book("list --prefix lo")).toMatchObject({ books: [{ retention: { seconds: 172_800 } }] });
  const { last } = await cli.json(words("append --tenant acme --book logs --tag t 1"));
  expect(await book("tail logs --tag t")).toMatchObject({ last, tags: [{ tag: "t", last }] });
  expect(await book(`trim logs --through ${last}`)).toEqual({ floor: last });
  expect(await book("show logs")).toMatchObject({ floor: last });
  await book("delete logs");
  expect((await cli.run(words("book show logs --tenant acme"))).stderr).toContain("(not_found)");
});

test("append and read keep every digit, and print what HTTP gives", async () => {
  const target = words("--tenant acme --book exact");
  await cli.ok(words("book create exact --tenant acme"));
  await cli.ok(
    ["append", ...target, ...words("--key k --tag t --header h=v=w")],
    '{"n":9007199254740993,\n"e":1e400}\n',
  );
  await cli.ok(["append", ...target, "--binary"], Uint8Array.of(0, 255));
  await cli.ok(["append", ...target, "--text", "plain"]);
  expect(await cli.run(["append", ...target, "plain"])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("--text"),
  });
  expect((await cli.run(["append", ...target, "--unless", "t=0", "1"])).stderr).toContain("(condition_failed)");

  expect(await cli.ok(["read", ...target, "--data-only"])).toBe('{"n":9007199254740993, "e":1e400}\n"AP8="\n"plain"\n');
  const headers = { authorization: `Bearer ${server.token}` };
  const reply = await fetch(`${server.url}/v1/tenants/acme/books/exact/records`, { headers });
  const { records } = (await reply.json()) as { records: { seq: number }[] };
  expect(await cli.records(target)).toEqual(records);
  expect(await cli.records([...target, "--tag", "t", "--since", "1h"])).toEqual([records[0]]);
  expect(await cli.records([...target, "--after", `${records[0]!.seq}`, "--limit", "1"])).toEqual([records[1]]);
  expect(await cli.records([...target, "--backward"])).toEqual(records.toReversed());
  expect(await cli.records([...target, "--key", records[0]!.key, "--backward"])).toEqual([records[0]]);
  expect(await cli.records([...target, "--key", records[0]!.key, "--follow", "--limit", "1"])).toEqual([records[0]]);
  expect(await cli.records([...target, "--key", "nobody"])).toEqual([]);
});

test("read --all-tenants prints each record with its tenant, and refuses options that do not go together", async () => {
  const client = await connect({ url: server.url, token: server.token });
  for (const [data, name] of ["all-b", "other", "all-a"].entries()) {
    await client.tenant(name).create();
    await client.tenant(name).book("usage").create();
    await client.tenant(name).book("usage").append({ data });
  }
  await client.close();
  const flags = "--tenant-prefix all- --log main --book usage --partition 0/1 --partition-by tenant --follow --limit 2";
  expect(await cli.records(words(`--all-tenants ${flags}`))).toMatchObject([
    { tenant: "all-b", data: 0 },
    { tenant: "all-a", data: 2 },
  ]);
  const wrong = ["read", "read --tenant a --log main", "read --all-tenants --partition-by key"];
  for (const { code, stderr } of await Promise.all(wrong.map((line) => cli.run(words(line)))))
    expect(code, stderr).toBe(2);
});

test("read --follow prints what arrives, and ends quietly when its reader leaves", async () => {
  const load = words("import - --tenant acme --book live");
  await cli.ok(load, '{"n":1}');
  const reader = cli.start(words("read --tenant acme --book live --follow"));
  await reader.printed(/"n":1/);
  await cli.ok(load, '{"n":2}');
  await reader.printed(/"n":2/);
  reader.process.stdout.destroy();
  await cli.ok(load, '{"n":3}');
  expect(await reader.exited).toEqual({ code: 0, signal: null });
  expect(reader.stderr).toBe("");
});

test("a terminal gets a progress bar, and no control character of a user's", async () => {
  const onTerminal = async (line: string) => {
    const env = { ...cli.env, TERM: "xterm", NODE: process.execPath, MAIN: CLI_MAIN, SHELL: "/bin/sh" };
    return (await run("script", ["-qec", `"$NODE" "$MAIN" ${line}`, "/dev/null"], { env })).stdout;
  };
  const file = fileOf("odd.csv", "a\n\u009b31m\u001b]0;title\u0007\n");
  expect(await onTerminal(`import ${file} --tenant acme --book odd`)).toMatch(/\[[#.]+\] \d+%/);
  expect(await onTerminal("read --tenant acme --book odd")).toContain('"\\u009b31m\\u001b]0;title\\u0007"');
  const { stderr } = await cli.run(["import", file, ...words("--tenant acme --book odd --key a")]);
  expect(stderr).toContain("control characters");
  expect(stderr.replaceAll("\n", "")).not.toMatch(/\p{Cc}/u);
});
