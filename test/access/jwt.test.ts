import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { SignJWT, UnsecuredJWT } from "jose";
import { beforeAll, describe, expect, test } from "vitest";
import { startSingleProcess } from "../../apps/embedded/single-process.ts";
import { KeySet } from "../../apps/gateway/auth/key-set.ts";
import { defer } from "../../testbed/cleanup.ts";
import { type Issuer, newIssuer, newSigningKey, type SigningKey } from "../../testbed/issuer.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { until } from "../../testbed/until.ts";
import { EVENTS, eventsOf, expectProblem, type Gateway, startGateway } from "../http/gateway.ts";
import { all, clientOf, outcomeOf } from "./clients.ts";

const inSeconds = (seconds: number) => Date.now() / 1000 + seconds;

/** Serves these keys on loopback. While it `isStalled`, it answers nobody. */
async function startKeyServer(...keys: SigningKey[]) {
  const state = { keys, isStalled: false, stalled: [] as ServerResponse[], requests: 0, redirect: "" };
  const server = createServer((_request, response) => {
    state.requests++;
    if (state.isStalled) state.stalled.push(response);
    else if (state.redirect) response.writeHead(302, { location: state.redirect }).end();
    else response.end(JSON.stringify({ keys: state.keys.map(({ jwk }) => jwk) }));
  });
  const stop = () => (server.closeAllConnections(), void server.close());
  defer(stop);
  await once(server.listen(0, "127.0.0.1"), "listening");
  return Object.assign(state, { stop, url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/keys` });
}

async function startWith(issuer: Issuer, jwks = issuer.settings.jwks) {
  const gateway = await startGateway({ jwt: { ...issuer.settings, jwks } }, "with lanes");
  const tenant = await gateway.tenant();
  const claim = { tenant: tenant.name, scopes: ["read", "append"] };
  const append = (token: string) => gateway.ask("POST", tenant.records, { token, body: { records: [{ data: 1 }] } });
  return { gateway, tenant, claim, append };
}

describe("with keys in a file", () => {
  let issuer: Issuer;
  let gateway: Gateway;
  let tenant: Awaited<ReturnType<Gateway["tenant"]>>;
  let claim: { tenant: string; scopes: string[] };

  beforeAll(async () => ({ gateway, tenant, claim } = await startWith((issuer = await newIssuer()))) && undefined);

  const standard = () => ({
    weftlog: claim,
    iss: issuer.settings.issuer,
    aud: issuer.settings.audience,
    exp: inSeconds(600),
  });
  const withClaim = (more: object) => issuer.sign({ ...claim, ...more });

  test.concurrent.for<[string, RegExp, () => Promise<string> | string]>([
    ["no signature", /algorithm/, () => new UnsecuredJWT(standard()).encode()],
    ["its signature cut off", /signature/, async () => (await issuer.sign(claim)).replace(/[^.]+$/, "")],
    [
      "the public key as a shared secret",
      /algorithm/,
      () =>
        new SignJWT(standard())
          .setProtectedHeader({ alg: "HS256", kid: issuer.key.jwk.kid })
          .sign(Buffer.from(JSON.stringify(issuer.key.jwk))),
    ],
    ["an unknown key", /no applicable key/, async () => issuer.sign(claim, {}, await newSigningKey())],
    [
      "another key under a known id",
      /signature/,
      async () => issuer.sign(claim, {}, { ...(await newSigningKey()), jwk: issuer.key.jwk }),
    ],
    [
      "another payload",
      /signature/,
      async () =>
        (await issuer.sign(claim)).replace(/\.[^.]+/, `.${new UnsecuredJWT(standard()).encode().split(".")[1]}`),
    ],
    ["the wrong issuer", /"iss"/, () => issuer.sign(claim, { iss: "https://other.example" })],
    ["the wrong audience", /"aud"/, () => issuer.sign(claim, { aud: "other" })],
    ["no audience", /"aud"/, () => issuer.sign(claim, { aud: undefined })],
    ["no expiry", /"exp"/, () => issuer.sign(claim, { exp: undefined })],
    ["an expiry that has just passed", /expired/, () => issuer.sign(claim, { exp: inSeconds(-0.001) })],
    ["an expiry in milliseconds", /seconds/, () => issuer.sign(claim, { exp: Date.now() })],
    ["a start in the future", /"nbf"/, () => issuer.sign(claim, { nbf: inSeconds(3000) })],
    ["no claim", /no "weftlog" claim/, () => issuer.sign(undefined)],
    ["a claim to be the admin", /admin/, () => withClaim({ admin: true })],
    ["a claim to many tenants", /tenantPrefix/, () => withClaim({ tenantPrefix: "" })],
    ["no tenant", /tenant/, () => withClaim({ tenant: undefined })],
    ["every tenant", /does not exist/, () => withClaim({ tenant: "*" })],
    ["the reserved tenant", /tenant/, () => withClaim({ tenant: "$services" })],
    ["no scopes", /scopes/, () => withClaim({ scopes: undefined })],
    ["an unknown scope", /scopes/, () => withClaim({ scopes: ["admin"] })],
    ["a misspelt limit", /tag/, () => withClaim({ tag: ["ann"] })],
    ["an empty list of tags", /tags/, () => withClaim({ tags: [] })],
    ["null for its books", /books/, () => withClaim({ books: null })],
    ["an empty prefix", /bookPrefix/, () => withClaim({ bookPrefix: "" })],
    ["a subject that is no text", /sub/, () => issuer.sign(claim, { sub: "\u001b[2J" })],
    ["too many bytes", /longer than/, () => issuer.sign(claim, { padding: "x".repeat(9400) })],
  ])("a JWT with %s is refused, and told why", async ([, reason, make]) => {
    const token = await make();
    const reply = await gateway.ask("GET", tenant.records, { token });
    expectProblem(reply, "unauthenticated", { detail: expect.stringMatching(reason) });
    expect(await outcomeOf(clientOf(gateway.url, token))).toBe("unauthenticated");
  });

  test("a large JWT works over HTTP, in an event stream's URL and on the socket, with no write to the log", async () => {
    await tenant.append({ tags: ["bob"], data: "secret" }, { tags: ["ann"], data: 1 });
    const position = async () => (await gateway.must("GET", tenant.records)).position;
    const before = await position();
    const token = await issuer.sign({ ...claim, scopes: ["read"], tags: ["ann"] }, { padding: "x".repeat(8000) });
    expect((await gateway.ask("GET", tenant.records, { token })).body.records).toMatchObject([{ data: 1 }]);
    const events = eventsOf(
      await gateway.send("GET", `${tenant.records}?access_token=${token}`, { token: null, headers: EVENTS }),
    );
    expect(JSON.parse((await events.nextWithData())!.data!)).toMatchObject({ data: 1 });
    expect(await all((await clientOf(gateway.url, token)).tenant(tenant.name).read())).toMatchObject([{ data: 1 }]);
    expect(await position()).toBe(before);
  });

  test("its expiry ends its event stream, its Durable Stream and its subscription", async () => {
    const { name, path, records } = await gateway.tenant();
    await gateway.send("PUT", `${path}/streams/s`, { headers: { "content-type": "text/plain" } });
    // On a starved machine a JWT can expire before its streams have opened, so a longer one is tried.
    for (let seconds = 0.5, isShown = false; !isShown; seconds *= 2) {
      const token = await issuer.sign({ tenant: name, scopes: ["read"] }, { exp: inSeconds(seconds) });
      const client = await clientOf(gateway.url, token).catch(() => undefined);
      const ended = new Promise((error) => client?.tenant(name).book("orders").observe().subscribe({ error }));
      const urls = [records, `${path}/streams/s?offset=-1&live=sse`];
      const replies = await Promise.all(urls.map((url) => gateway.send("GET", url, { token, headers: EVENTS })));
      if (!(isShown = client !== undefined && replies.every(({ ok }) => ok))) continue;
      for (const reply of replies)
        expect(await reply.text()).toMatch(/event: problem\ndata: .*"unauthenticated".*\n\n$/);
      expect(await ended).toMatchObject({ code: "unauthenticated" });
    }
  });

  test("a JWT names no URL that the gateway would ask", async () => {
    const key = await newSigningKey();
    const server = await startKeyServer(key);
    const header = { alg: "ES256", kid: key.jwk.kid, jku: server.url, x5u: server.url, jwk: key.jwk };
    const token = await new SignJWT(standard()).setProtectedHeader(header).sign(key.privateKey);
    expectProblem(await gateway.ask("GET", tenant.records, { token }), "unauthenticated");
    expect(server.requests).toBe(0);
  });
});

test.concurrent("keys rotate with no restart, and a removed key ends its connections and its waiting reads", async () => {
  const issuer = await newIssuer();
  const { gateway, tenant, claim, append } = await startWith(issuer);
  const old = await issuer.sign(claim);
  const book = (await clientOf(gateway.url, old)).tenant(tenant.name).book("orders");
  const { last } = await book.append({ data: 1 });
  const next = await Promise.all(["RS256", "EdDSA", "ES256"].map((alg) => newSigningKey(alg)));
  issuer.publish(issuer.key, ...next);
  // The last names no key, and two suit it.
  const keys = [...next, { ...next[2]!, jwk: { alg: "ES256" } }];
  const tokens = await Promise.all(keys.map((key) => issuer.sign(claim, {}, key)));
  for (const token of [...tokens, old, old]) expect((await append(token)).status).toBe(200);
  const waiting = gateway.ask("GET", `${tenant.records}?after=${last}&tag=late&wait=60`, { token: old });
  await until("the read to wait", () => gateway.tap.waiting > 0);
  issuer.publish(...next);
  await until("the old key to go", async () => (await append(old)).status === 401);
  expect(await outcomeOf(book.append({ data: 2 }))).toBe("unauthenticated");
  await tenant.append({ tags: ["late"], data: "secret" });
  expectProblem(await waiting, "unauthenticated");
  expect((await append(tokens[0]!)).status).toBe(200);
});

test.concurrent("a key server that is slow or down holds up only the JWTs whose key is unknown", async () => {
  const issuer = await newIssuer();
  const server = await startKeyServer(issuer.key);
  const { gateway, tenant, claim, append } = await startWith(issuer, server.url);
  const stored = (await tenant.token()).token;
  await until("the keys", async () => (await append(await issuer.sign(claim))).status === 200);
  const newKey = await newSigningKey();
  const othersWork = async () => {
    for (const token of [stored, await issuer.sign(claim)]) expect((await append(token)).status).toBe(200);
  };

  server.isStalled = true;
  const unknown = await Promise.all(Array.from({ length: 20 }, () => issuer.sign(claim, {}, newKey)));
  const refusals = Promise.all(unknown.map(append));
  await until("a load", () => server.stalled.length > 0);
  await othersWork();
  for (const reply of await refusals) expectProblem(reply, "unavailable");
  expect(server.stalled.filter(({ closed }) => !closed).length).toBeLessThanOrEqual(1);

  [server.isStalled, server.keys] = [false, [issuer.key, newKey]];
  for (const response of server.stalled) response.destroy();
  await until("the new key", async () => (await append(unknown[0]!)).status === 200);
  server.stop();
  expectProblem(await append(await issuer.sign(claim, {}, await newSigningKey())), "unavailable");
  const nameless = { ...(await newSigningKey()), jwk: { alg: "ES256" } };
  expectProblem(await append(await issuer.sign(claim, {}, nameless)), "unavailable");
  await othersWork();
  expect(gateway.logLines.join("")).toContain("the JWT keys cannot be loaded");
});

test.concurrent("a gateway starts while its key server is stalled, and follows no redirect", async () => {
  const issuer = await newIssuer();
  const [named, other] = await Promise.all([startKeyServer(), startKeyServer(issuer.key)]);
  named.isStalled = true;
  const { claim, append } = await startWith(issuer, named.url);
  [named.isStalled, named.redirect] = [false, other.url];
  for (const response of named.stalled) response.destroy();
  const token = await issuer.sign(claim);
  for (const asked = named.requests; named.requests === asked;) expectProblem(await append(token), "unavailable");
  expect(other.requests).toBe(0);
});

test("a key file that cannot serve stops the start, without quoting the file", async () => {
  const { settings, key } = await newIssuer();
  const start = () => startSingleProcess({ data: scratchDir(), jwt: settings });
  writeFileSync(settings.jwks, "SECRET");
  await expect(start()).rejects.toThrow(/^(?!.*SECRET).*not a JSON Web Key Set/);
  writeFileSync(settings.jwks, JSON.stringify({ keys: [{ ...key.jwk, d: "SECRET" }] }));
  await expect(start()).rejects.toThrow("private or shared key");
  writeFileSync(settings.jwks, `\ufeff${JSON.stringify({ keys: [key.jwk] })}\r\n`);
  await (await start()).close();
});

test.each(["http://keys.invalid/jwks", "http://127.0.0.1.invalid/jwks", "http://localhost@keys.invalid/", "https://"])(
  "keys are not taken from %s",
  (url) => expect(() => new KeySet(url, console)).toThrow("must be https, or http on loopback"),
);

test("a server with no key set says so", async () => {
  const token = await (await newIssuer()).sign({ tenant: "a", scopes: ["read"] });
  const reply = await (await startGateway()).ask("GET", "/v1/tenants", { token });
  expectProblem(reply, "unauthenticated", { detail: expect.stringContaining("--jwt-jwks") });
});
