import { once } from "node:events";
import { copyFileSync, writeFileSync } from "node:fs";
import { type AddressInfo, connect, createServer } from "node:net";
import { nkeys } from "@nats-io/transport-node";
import { expect, test } from "vitest";
import type { NatsOptions } from "../../packages/log/nats/options.ts";
import { isSupportedVersion } from "../../packages/log/nats/version.ts";
import { defer } from "../../testbed/cleanup.ts";
import { startNats } from "../../testbed/nats.ts";
import { startProxy } from "../../testbed/proxy.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { until } from "../../testbed/until.ts";
import { selfSigned } from "../http/certificate.ts";
import { append, fill, join, listener, newPrefix, read, settle } from "./peer.ts";

async function expectToWork(servers: string[], options: Partial<NatsOptions> = {}) {
  const { bus, metalog, faults } = await join(servers, { prefix: newPrefix(), ...options });
  await settle(bus);
  expect(await append(metalog(0), 0, "first")).toBe("appended");
  expect(faults).toEqual([]);
}

async function expectLockedOut({ bus, said }, cause: RegExp) {
  await until(`the cause ${cause}`, () => cause.test(bus.trouble() ?? ""));
  expect(said()).toMatch(new RegExp(`cannot reconnect to NATS.*${cause.source}`));
}

async function expectBack({ bus, faults }) {
  await settle(bus);
  expect([bus.trouble(), faults]).toEqual([undefined, []]);
}

function file(text: string) {
  const path = `${scratchDir()}/file`;
  writeFileSync(path, text);
  return path;
}

function pemFiles() {
  const { cert, key } = selfSigned();
  return { cert: file(cert), key: file(String(key)) };
}

test("a user and password, also in the URL, which no error repeats", async () => {
  const { urls, monitors } = await startNats({ config: `authorization { user: app, password: "p@ss word" }` });
  const inUrl = (password: string) => [urls[0]!.replace("//", `//app:${encodeURIComponent(password)}@`)];
  await expectToWork(urls, { user: "app", password: "p@ss word" });
  await expectToWork(inUrl("p@ss word"), { monitors });
  await expect(join(urls)).rejects.toThrow("refused the credentials");
  await expect(join(inUrl("secret"))).rejects.toThrow(/^(?!.*secret).*refused the credentials/);
});

test("a token", async () => {
  const { urls } = await startNats({ config: "authorization { token: right }" });
  await expectToWork(urls, { token: "right" });
  await expect(join(urls, { token: "wrong" })).rejects.toThrow("refused the credentials");
});

test("a credentials file, under an operator's chain of trust, is read again for each connection", async () => {
  type Keys = ReturnType<typeof nkeys.createUser>;
  const base64 = (value: object) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const jwt = (issuer: Keys, subject: Keys, nats: object) => {
    const claims = { iat: 1, iss: issuer.getPublicKey(), sub: subject.getPublicKey(), nats: { ...nats, version: 2 } };
    const signed = `${base64({ typ: "JWT", alg: "ed25519-nkey" })}.${base64(claims)}`;
    return `${signed}.${Buffer.from(issuer.sign(Buffer.from(signed))).toString("base64url")}`;
  };
  const [root, system, account] = [nkeys.createOperator(), nkeys.createAccount(), nkeys.createAccount()];
  const unlimited = { subs: -1, data: -1, payload: -1 };
  const limits = { ...unlimited, conn: -1, disk_storage: -1, mem_storage: -1, streams: -1, consumer: -1 };
  const configRevoking = (revocations: object) => `
    operator: "${jwt(root, root, { type: "operator" })}"
    system_account: ${system.getPublicKey()}
    resolver: MEMORY
    resolver_preload {
      ${system.getPublicKey()}: "${jwt(root, system, { type: "account" })}"
      ${account.getPublicKey()}: "${jwt(root, account, { type: "account", limits, revocations })}"
    }`;
  const credsText = (issuer: Keys, user = nkeys.createUser()) => {
    const block = (name: string, text: string) => `-----BEGIN ${name}-----\n${text}\n------END ${name}------\n\n`;
    const token = jwt(issuer, user, { type: "user", ...unlimited });
    return block("NATS USER JWT", token) + block("USER NKEY SEED", Buffer.from(user.getSeed()).toString());
  };
  const credsFrom = (issuer: Keys) => file(credsText(issuer));
  const nats = await startNats({ config: configRevoking({}) });
  const { urls } = nats;
  await expectToWork(urls, { creds: credsFrom(account) });
  await expect(join(urls, { creds: credsFrom(nkeys.createAccount()) })).rejects.toThrow("refused the credentials");
  await expect(join(urls, { creds: file("nonsense") })).rejects.toThrow("is not a NATS credentials file");

  const user = nkeys.createUser();
  const creds = file(credsText(account, user));
  const peer = await join(urls, { creds });
  nats.configure({ config: configRevoking({ [user.getPublicKey()]: 2 }) });
  await nats.restart(0);
  await expectLockedOut(peer, /NATS refused the credentials/);
  writeFileSync(creds, "half writ");
  await expectLockedOut(peer, /is not a NATS credentials file/);
  writeFileSync(creds, credsText(account));
  await expectBack(peer);
});

test("a user needs only the prefix, the JetStream API and inboxes, and a missing permission is named", async () => {
  const permissions = `{ publish: ["weftlog.>", "$JS.API.>"], subscribe: ["weftlog.>", "_INBOX.>"] }`;
  const config = `
    authorization { users: [{ user: app, password: a, permissions: ${permissions} }, { user: admin, password: b }] }
    no_auth_user: admin`;
  const { urls } = await startNats({ config });
  const { bus, metalog, faults } = await join(urls, { user: "app", password: "a" });
  await settle(bus);
  await fill(urls, 100);
  expect(await read(metalog(0), 1)).toHaveLength(100);
  expect(faults).toEqual([]);
  const other = await join(urls, { user: "app", password: "a", prefix: "other" });
  other.bus.subscribe("0.a", () => {});
  expect((await until("a fault", () => other.faults[0])).message).toMatch(/lacks a permission.*other\./);
});

test("TLS checks the server, and is never dropped once asked for", async () => {
  const { cert, key } = pemFiles();
  const { urls } = await startNats({ config: `tls { cert_file: "${cert}", key_file: "${key}" }` });
  await expectToWork(urls, { tls: { ca: cert } });
  await expect(join(urls, { tls: { ca: pemFiles().cert } })).rejects.toThrow(/TLS with NATS.*failed/);
  await expect(join(urls)).rejects.toThrow(/TLS with NATS.*failed/);
  const misnamed = urls[0]!.replace("127.0.0.1", "localhost");
  await expect(join([misnamed], { tls: { ca: cert } })).rejects.toThrow(/TLS with NATS.*failed/);
  const [plain] = (await startNats()).urls;
  await expect(join([plain!.replace("nats:", "tls:")])).rejects.toThrow(/TLS with NATS.*failed/);
});

test("TLS with a client certificate, which is read again for each connection", async () => {
  const [server, client] = [pemFiles(), pemFiles()];
  const trusting = ({ cert }) =>
    `tls { cert_file: "${server.cert}", key_file: "${server.key}", ca_file: "${cert}", verify: true }`;
  const nats = await startNats({ config: trusting(client) });
  const { urls } = nats;
  await expectToWork(urls, { tls: { ca: server.cert, ...client } });
  const stopping = new AbortController();
  const logger = { ...listener().logger, warn: (fields: object) => stopping.abort(new Error(JSON.stringify(fields))) };
  const waiting = join(urls, { tls: { ca: server.cert }, logger, signal: stopping.signal });
  await expect(waiting).rejects.toThrow(/client certificate|certificate required/);

  const peer = await join(urls, { tls: { ca: server.cert, ...client } });
  const renewed = pemFiles();
  nats.configure({ config: trusting(renewed) });
  await nats.restart(0);
  await expectLockedOut(peer, /certificate/);
  for (const part of ["cert", "key"]) copyFileSync(renewed[part], client[part]);
  await expectBack(peer);
});

test("a server is refused unless its own monitoring port shows that it always fsyncs", async () => {
  const [{ urls, monitors }, safe] = await Promise.all([startNats({ syncAlways: false }), startNats()]);
  const cases: [string[], RegExp][] = [
    [monitors, /n0 does not fsync.*sync_interval: always/],
    [[], /cannot verify.*--nats-monitor/],
    [[`${monitors[0]}/elsewhere`], /cannot verify.*are not a NATS server's/],
    [safe.monitors, /cannot verify.*is not connected to the NATS in use/],
  ];
  for (const [given, problem] of cases) {
    await expect(join(urls, { monitors: given })).rejects.toThrow(new RegExp(`${problem.source}.*--nats-allow-unsafe`));
    expect((await join(urls, { monitors: given, allowUnsafe: true })).said()).toMatch(problem);
  }
  expect((await join(safe.urls)).said()).toBe("");
});

test("a start waits for a monitoring port that does not answer yet", async () => {
  const nats = await startNats();
  const proxy = await startProxy(nats.monitors[0]!);
  proxy.stall();
  const { logger, said } = listener();
  const joining = expectToWork(nats.urls, { monitors: [`http://127.0.0.1:${proxy.port}`], logger });
  await until("a warning", () => /waiting to verify.*gave no report/.test(said()));
  proxy.resume();
  await joining;
});

test("while a server that came back does not always fsync, nothing is appended", async () => {
  const nats = await startNats();
  const metalog = (await join(nats.urls)).metalog(0);
  // It conflicts if it is sent at all.
  const outcome = () => append(metalog, 7, "entry");
  nats.configure({ syncAlways: false });
  await nats.restart(0);
  await until("a refusal", async () => (await outcome()) === "unknown" && /n0 does not fsync/.test(metalog.trouble()));
  nats.configure({});
  await nats.restart(0);
  await until("an append to be sent", async () => (await outcome()) === "conflict");
});

test("an account that imports the system account's survey needs no monitoring URL", async () => {
  const config = `
    accounts {
      SYS { exports: [{ service: "$SYS.REQ.SERVER.PING.VARZ", response_type: stream }] }
      APP {
        jetstream: enabled
        users: [{ user: app, password: a }]
        imports: [{ service: { account: SYS, subject: "$SYS.REQ.SERVER.PING.VARZ" } }]
      }
    }
    system_account: SYS`;
  const [lazy, safe] = await Promise.all([false, true].map((syncAlways) => startNats({ syncAlways, config })));
  const options = { user: "app", password: "a", monitors: [] };
  await expect(join(lazy.urls, options)).rejects.toThrow("n0 does not fsync");
  await expectToWork(safe.urls, options);
});

test("a server that is too old is refused", async () => {
  const versions = ["2.9.25", "2.10.9", "2.10.27", "2.11.0-RC.1", "3.0.0", "none"];
  expect(versions.filter(isSupportedVersion)).toEqual(["2.10.27", "2.11.0-RC.1", "3.0.0"]);
  const port = Number(new URL((await startNats()).urls[0]!).port);
  const disguise = createServer((client) => {
    const server = connect(port, "127.0.0.1").on("error", () => client.destroy());
    client.on("error", () => server.destroy()).pipe(server);
    server.on("data", (bytes) => {
      client.write(bytes.toString("latin1").replace(/"version":"[^"]*"/g, '"version":"2.9.10"'), "latin1");
    });
  });
  await once(disguise.listen(0, "127.0.0.1"), "listening");
  defer(() => disguise.close());
  const servers = [`127.0.0.1:${(disguise.address() as AddressInfo).port}`];
  await expect(join(servers)).rejects.toThrow(/version 2\.9\.10.*2\.10\.27 or later/);
  await expectToWork(servers, { allowUnsafe: true });
});

test("bad settings, and a server without JetStream, are refused by name", async () => {
  const { urls } = await startNats({ jetstream: false });
  const cases: [Partial<NatsOptions>, string][] = [
    [{}, "runs without JetStream"],
    [{ servers: [] }, "no NATS server"],
    [{ servers: [urls[0]!.replace("nats:", "http:")] }, "must look like nats://"],
    [{ prefix: "a.>" }, "prefix"],
    [{ replicas: 0 }, "1 to 5 replicas"],
    [{ monitors: ["8222"] }, "monitoring URL"],
    [{ user: "a", token: "b" }, "only one of"],
    [{ password: "a" }, "needs a user"],
    [{ creds: `${scratchDir()}/absent` }, "cannot be read"],
    [{ tls: { cert: file("") } }, "given together"],
    [{ tls: { cert: pemFiles().cert, key: pemFiles().key } }, "cannot be used"],
  ];
  for (const [options, reason] of cases) await expect(join(urls, options)).rejects.toThrow(reason);
});

test("it waits for NATS to come up, until told to stop", async () => {
  const nats = await startNats({ down: [0] });
  const { logger, said } = listener();
  const stopping = new AbortController();
  const stopped = join(nats.urls, { signal: stopping.signal });
  const patient = expectToWork(nats.urls, { logger });
  await until("a warning", () => said().includes("waiting for NATS"));
  stopping.abort(new Error("told to stop"));
  await expect(stopped).rejects.toThrow("told to stop");
  await nats.restart(0);
  await patient;
});
