/** `weftlog cluster`, and the commands and routes that operate a cluster, as a user meets them. */
import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { Value } from "typebox/value";
import { expect, test } from "vitest";
import type { ClusterProcess } from "../../apps/cli/cluster/local-cluster.ts";
import { REPLIES } from "../../apps/gateway/contract/replies.ts";
import { CLI_MAIN } from "../../testbed/checkout.ts";
import { Child } from "../../testbed/child.ts";
import { runCli, startCli } from "../../testbed/cli.ts";
import { startCluster } from "../../testbed/cluster.ts";
import { freePort } from "../../testbed/ports.ts";
import { startProxy } from "../../testbed/proxy.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { LISTENING } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { cliOf, words } from "../cli/user.ts";

/** Only a process that the test kills should count as failed, however busy the machine is. */
const PATIENT = "--detect-ms 3000";

async function launch(data: string, flags: string, env: Record<string, string> = {}) {
  const child = startCli(["cluster", "--data", data, ...words(`${PATIENT} ${flags}`)], { env });
  await child.printed(LISTENING);
  const listed = JSON.parse(readFileSync(join(data, "cluster.json"), "utf8")) as { processes: ClusterProcess[] };
  const { processes } = listed;
  const urls = processes.flatMap(({ url }) => url ?? []);
  const token = env.WEFTLOG_ADMIN_TOKEN ?? readFileSync(join(data, "admin-token"), "utf8").trim();
  return { child, processes, urls, token, cli: cliOf({ url: urls.join(","), token }) };
}

/** A zombie is one that has ended, and that its new parent has yet to notice. */
function isAlive({ pid }: ClusterProcess) {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}

test("it lists its processes, outlasts their deaths, stops them all, and starts again with its data", async () => {
  const data = scratchDir();
  const first = await launch(data, "--port 0");
  const { processes, child } = first;
  const named = (name: string) => processes.find((each) => each.name === name)!;
  const shardsOf = (role: string) => processes.filter((each) => each.role === role).map(({ shard }) => shard ?? "");
  expect(shardsOf("storage").toSorted()).toEqual(["", "s1", "s1", "s1", "s2", "s2", "s2"]);
  expect([shardsOf("orderer"), shardsOf("gateway"), shardsOf("nats")]).toEqual([["", ""], ["", ""], [""]]);
  for (const url of first.urls) expect((await fetch(`${url}/readyz`)).status).toBe(200);
  for (const shard of (await first.cli.json(words("shard list"))).shards) {
    for (const server of shard.servers) expect(named(server).shard).toBe(shard.name);
  }
  for (const file of ["admin-token", "nats.env"]) expect(statSync(join(data, file)).mode & 0o777).toBe(0o600);
  expect(child.output()).not.toContain(first.token);
  expect((await runCli(["cluster", "--data", data, "--port", "0"])).stderr).toContain("is locked");

  const victims = [named("gateway-1"), processes.find(({ shard }) => shard === "s1")!];
  for (const { pid } of victims) process.kill(pid!, "SIGKILL");
  for (const { name } of victims) await child.printed(new RegExp(`${name} ended \\(SIGKILL\\)`));
  const imported = await runCli([...words("import - --tenant acme --book b --data"), data], { input: "[1,2,3]" });
  expect(imported.code, imported.stderr).toBe(0);
  await until("status to show the loss", async () => /^s1 .* 2\/3 /m.test(await first.cli.ok(["status"])));
  expect(processes.filter(isAlive)).toHaveLength(processes.length - victims.length);

  const script = '. ./nats.env && exec "$0" "$1" storage --name "$2" --data "$2" --detect-ms 3000';
  const byHand = new Child("sh", ["-c", script, process.execPath, CLI_MAIN, victims[1]!.name], { cwd: data });
  await until("its copy to count again", async () => /^s1 .* 3\/3 /m.test(await first.cli.ok(["status"])));
  byHand.process.kill("SIGTERM");
  expect(await byHand.exited).toEqual({ code: 0, signal: null });

  process.kill(named("orderer-2").pid!, "SIGSTOP");
  child.process.kill("SIGINT");
  expect(await child.exited).toEqual({ code: 0, signal: null });
  expect(processes.filter(isAlive)).toEqual([]);
  expect(existsSync(join(data, "cluster.json"))).toBe(false);
  expect(readFileSync(join(data, "logs/gateway-2.log"), "utf8")).toContain('"msg":"stopped"');

  const second = await launch(data, "--port 0 --shards 1 --gateways 1");
  expect(second.token).toBe(first.token);
  expect(second.processes.filter(({ role }) => role === "storage")).toHaveLength(7);
  expect(await second.cli.ok(words("read --tenant acme --book b --data-only"))).toBe("1\n2\n3\n");
  process.kill(second.processes.at(-1)!.pid!, "SIGSTOP");
  second.child.process.kill("SIGKILL");
  await until("every process to end", () => !second.processes.some(isAlive));
});

test("shards, logs and servers are operated from the command line and over HTTP", async () => {
  const port = await freePort();
  const flags = `--port ${port} --gateways 1 --shards 1 --policy replace`;
  const { cli, urls, token } = await launch(scratchDir(), flags, { WEFTLOG_ADMIN_TOKEN: "given-admin-token" });
  expect(urls).toEqual([`http://127.0.0.1:${port}`]);
  const ask = async (route: string, reply: keyof typeof REPLIES, body?: object, bearer = token) => {
    const [method, path] = words(route);
    const headers = { authorization: `Bearer ${bearer}` };
    const response = await fetch(urls[0] + path!, { method, headers, ...(body && { body: JSON.stringify(body) }) });
    const result = (await response.json()) as Record<string, unknown>;
    expect(Value.Errors(REPLIES[reply], result), JSON.stringify(result)).toEqual([]);
    return { ...result, status: response.status };
  };

  expect(await cli.ok(words("shard add pinned --servers storage-3,storage-1"))).toContain('Added shard "pinned"');
  expect(await ask("PUT /v1/shards/pinned", "madeShard")).toMatchObject({ status: 200, created: false });
  await cli.ok(words("tenant create acme"));
  await cli.ok(words("book create b --tenant acme --shards s1,pinned"));
  await cli.ok(words("append --tenant acme --book b --shard s1 1"));
  await cli.ok(words("append --tenant acme --book b --shard pinned 2"));
  expect(await cli.ok(words("read --tenant acme --shard pinned --data-only"))).toBe("2\n");
  expect(await cli.ok(words("shard finalize pinned --now"))).toContain('is finalized. Its successor is "s1"');

  expect(await ask("PUT /v1/logs/eu", "madeLog")).toMatchObject({ status: 201, name: "eu" });
  expect(await cli.ok(words("log add eu"))).toContain("exists");
  expect(await cli.json(words("tenant create far --log eu"))).toMatchObject({ log: "eu" });
  expect(await ask("GET /v1/logs", "logs")).toMatchObject({ logs: [{}, { name: "eu" }] });
  const added = await ask("POST /v1/shards", "madeShard", { log: "eu", policy: "finalize" });
  expect(added).toMatchObject({ status: 201, log: "eu", name: "s2", policy: "finalize" });
  const finalized = await ask("POST /v1/shards/s2/finalize", "shard", { log: "eu", graceSeconds: 0 });
  expect(finalized).toMatchObject({ status: 200, state: "finalized", successor: "s1" });
  expect(await ask("GET /v1/shards?log=eu", "shards")).toMatchObject({ shards: [{ name: "s1" }, { name: "s2" }] });

  expect(await ask("POST /v1/servers/storage-1/drain", "server")).toMatchObject({ status: 200, name: "storage-1" });
  expect(await cli.ok(words("server drain storage-1 --wait"))).toContain("is drained");
  expect(await cli.ok(words("server list"))).toMatch(/^storage-1 +storage +drained /m);
  expect(await cli.ok(["status"])).toMatch(/^eu +orderer-\d [^]*^orderer-\d +orderer +leader /m);
  expect(await cli.ok(words("read --tenant acme --data-only"))).toBe("1\n2\n");

  const tenants = (await cli.ok(words("token create --tenant acme"))).trim();
  expect(await ask("POST /v1/shards", "problem", {}, tenants)).toMatchObject({ code: "forbidden" });
  expect(await ask("POST /v1/shards/s1/finalize", "problem")).toMatchObject({ code: "invalid" });
  expect(await ask("POST /v1/shards/s9/finalize", "problem")).toMatchObject({ code: "not_found" });
  expect(await ask("POST /v1/shards", "problem", { copies: 0 })).toMatchObject({ code: "invalid", field: "copies" });
  expect(await ask("POST /v1/servers/nobody/drain", "problem")).toMatchObject({ code: "not_found" });
});

test("a taken port stops it with the reason", async () => {
  const { port } = await startProxy(await freePort());
  const data = scratchDir();
  const flags = words(`--port ${port} --gateways 1 --shards 1 --copies 1 --spares 0`);
  const { code, stderr } = await runCli(["cluster", "--data", data, ...flags]);
  expect([code, stderr]).toEqual([1, expect.stringMatching(/gateway-1 did not start[^]*already in use/)]);
  expect(readFileSync(join(data, "logs/nats.log"), "utf8")).toContain("Server Exiting");
});

test("a client leaves a gateway that is cut off from NATS", async () => {
  const cluster = await startCluster({ gateways: 2, copies: 1, proxied: true });
  const client = await cluster.connect();
  const book = client.tenant("acme").book("b");
  await client.tenant("acme").create();
  await book.create();
  await book.append({ data: 0 });
  const seen: unknown[] = [];
  book.observe().subscribe(({ data }) => seen.push(data));
  cluster.member("gateway-1").isolate();
  await Promise.all([1, 2, 3].map((data) => book.append({ data })));
  await until("the subscriber to catch up", () => seen.length >= 4);
  expect(seen).toEqual([0, 1, 2, 3]);
});
