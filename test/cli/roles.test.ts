/** The role commands and `cluster`, as far as they go without a whole cluster. */
import { chmodSync, readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { runCli, startCli } from "../../testbed/cli.ts";
import { natsFlags, startNats } from "../../testbed/nats.ts";
import { freePort } from "../../testbed/ports.ts";
import { startProxy } from "../../testbed/proxy.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { LISTENING, startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { unpackSample } from "../formats/sample.ts";
import { selfSigned } from "../http/certificate.ts";
import { cliOf, fileOf, words } from "./user.ts";

const SECRET = "a-secret-for-nats";

/** A NATS server that is down, with the port that it will have. */
async function absentNats() {
  const nats = await startNats({ down: [0] });
  return {
    nats,
    env: { WEFTLOG_NATS: nats.urls[0], WEFTLOG_NATS_MONITOR: nats.monitors[0], WEFTLOG_DATA: scratchDir() },
  };
}

test.for([
  ["orderer --auto-high 10 --auto-low 10", "--auto-low must be below --auto-high"],
  ["orderer --auto-high 10", "needs both --auto-high and --auto-low"],
  ["orderer --copies 2", "--copies must be odd"],
  ["orderer --policy raid", "mask, replace, finalize"],
  ["storage --absence-ms 500", "--absence-ms must be at least --detect-ms"],
  ["storage --nats http://127.0.0.1:4222", "--nats must list servers"],
  [`storage --nats nats://me:${SECRET}@127.0.0.1`, "--nats must hold no credentials"],
  [`storage --nats-password ${SECRET}`, "go together"],
  ["gateway --name $system", "--name"],
  ["cluster --port 65535", "no room for 2 gateways"],
  ["cluster --shards 50", "151 storage servers"],
] as const)("%s is refused", async ([command, message]) => {
  const env = { WEFTLOG_NATS: `127.0.0.1:${await freePort()}`, WEFTLOG_DATA: scratchDir() };
  const { code, stderr } = await runCli(words(command), { env });
  expect(stderr).toContain(message);
  expect(stderr).not.toContain(SECRET);
  expect(code).toBe(2);
});

test("variables are checked as flags are", async () => {
  const { env } = await absentNats();
  const { code, stderr } = await runCli(["orderer"], { env: { ...env, WEFTLOG_FAN_IN: "1" } });
  expect([code, stderr]).toEqual([2, expect.stringContaining("WEFTLOG_FAN_IN")]);
});

test.for(["gateway", "storage", "orderer"])("%s stops cleanly while it waits for NATS", async (role) => {
  const nats = await startNats();
  const proxy = await startProxy(nats.urls[0]!);
  proxy.stall();
  const env = { WEFTLOG_NATS: `127.0.0.1:${proxy.port}`, WEFTLOG_DATA: scratchDir(), WEFTLOG_PORT: "0" };
  const child = startCli([role], { env });
  await until("it to dial", () => proxy.connections > 0);
  child.process.kill("SIGTERM");
  expect(await child.exited, child.output()).toEqual({ code: 0, signal: null });
});

test("a gateway listens at once, and says what it waits for", async () => {
  const { nats, env } = await absentNats();
  const gateway = startCli(words("gateway --port 0"), { env });
  const [, url] = await gateway.printed(LISTENING);
  const reason = async () => {
    const reply = await fetch(`${url}/readyz`);
    expect(reply.status).toBe(503);
    return reply.text();
  };
  expect(await reason()).toContain("waiting for NATS");
  expect((await fetch(`${url}/healthz`)).status).toBe(200);
  expect((await fetch(`${url}/v1/tenants`, { headers: { authorization: "Bearer any" } })).status).toBe(503);

  const rival = await runCli(words("gateway --port 0"), { env });
  expect([rival.code, rival.stderr]).toEqual([1, expect.stringContaining("is locked")]);

  await nats.restart(0);
  await until("the next reason", async () => /waits for an orderer/.test(await reason()));
});

test("a role signs in to NATS, and logs no secret", async () => {
  const nats = await startNats({ config: `authorization { user: me, password: "${SECRET}" }` });
  const env = { WEFTLOG_NATS_USER: "me", WEFTLOG_LOG_LEVEL: "trace" };
  const start = (password: string) =>
    startCli(["storage", "--data", scratchDir(), ...natsFlags(nats)], {
      env: { ...env, WEFTLOG_NATS_PASSWORD: password },
    });
  const [good, bad] = [start(SECRET), start(`${SECRET}-mistyped`)];
  await good.printed(/running as \S+-[\da-f]{4}\n/);
  await bad.printed(/authoriz|credential/i);
  expect(good.output() + bad.output()).not.toContain(SECRET);
});

test("a role reaches NATS over TLS, with a certificate of its own", async () => {
  const pem = selfSigned();
  const [cert, key] = [fileOf("cert.pem", pem.cert), fileOf("key.pem", pem.key)];
  const nats = await startNats({
    config: `tls { cert_file: "${cert}", key_file: "${key}", ca_file: "${cert}", verify: true }`,
  });
  const tls = ["--nats-tls-ca", cert, "--nats-tls-cert", cert, "--nats-tls-key", key];
  await startCli(["orderer", "--data", scratchDir(), ...natsFlags(nats), ...tls]).printed(/running as/);
});

test("a NATS server whose sync cannot be verified is refused, unless that is allowed", async () => {
  const nats = await startNats({ syncAlways: false });
  const args = ["storage", "--data", scratchDir(), "--nats", nats.urls[0]!];
  const { code, stderr } = await runCli(args, { env: { WEFTLOG_NATS_ALLOW_UNSAFE: "false" } });
  expect([code, stderr]).toEqual([1, expect.stringMatching(/cannot verify.*--nats-monitor.*--nats-allow-unsafe/)]);
  await startCli(args, { env: { WEFTLOG_NATS_ALLOW_UNSAFE: "true" } }).printed(/running as/);
});

test("a restore into a NATS whose sync cannot be verified is refused before it writes anything", async () => {
  const [{ urls }, data] = [await startNats(), scratchDir()];
  const { code, stderr } = await runCli(["restore", `${unpackSample(1)}/backup`, "--data", data, "--nats", urls[0]!]);
  expect([code, stderr, readdirSync(data)]).toEqual([1, expect.stringContaining("cannot verify"), []]);
});

test("cluster says so if its nats-server is missing or too old", async () => {
  const old = fileOf("nats-server", "#!/bin/sh\necho 'nats-server: v2.9.10'\n");
  chmodSync(old, 0o755);
  for (const [path, message] of [
    [old, "is too old"],
    [`${old}-absent`, "cannot be run"],
  ] as const) {
    const { code, stderr } = await runCli(["cluster", "--data", scratchDir()], { env: { WEFTLOG_NATS_SERVER: path } });
    expect([code, stderr]).toEqual([1, expect.stringContaining(message)]);
  }
});

test("a single process lists its one shard and log, and refuses to change them", async () => {
  const cli = cliOf(await startServer());
  expect((await cli.json(words("shard list"))).shards).toMatchObject([{ state: "active", copies: 1 }]);
  expect((await cli.json(words("log list"))).logs).toHaveLength(1);
  const { code, stderr } = await cli.run(words("shard add"));
  expect([code, stderr]).toEqual([1, expect.stringContaining("needs a cluster")]);
});
