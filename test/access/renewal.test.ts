import { firstValueFrom } from "rxjs";
import { beforeAll, expect, test } from "vitest";
import type { Client } from "../../packages/sdk/index.ts";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { consumerGroup } from "../../packages/sdk/libraries/streams/index.ts";
import { SCOPES } from "../../packages/wire/calls.ts";
import { type Issuer, newIssuer } from "../../testbed/issuer.ts";
import { until } from "../../testbed/until.ts";
import { type Gateway, startGateway } from "../http/gateway.ts";
import { all, clientOf, outcomeOf } from "./clients.ts";

let issuer: Issuer;
let gateway: Gateway;
let admin: Client;

beforeAll(async () => {
  issuer = await newIssuer();
  gateway = await startGateway({ jwt: issuer.settings }, "with lanes");
  admin = await clientOf(gateway.url, gateway.admin);
});

/** Each JWT lasts longer than the one before, so that even a starved machine gets some use of one. */
function shortJwts(tenant: string) {
  const source = {
    asked: 0,
    token: () =>
      issuer.sign({ tenant, scopes: SCOPES }, { exp: Date.now() / 1000 + 0.25 * 2 ** source.asked++ + 0.25 }),
  };
  return source;
}

/** Appends, pushes and invokes through the client while its own readers work, for as long as `goesOn`. */
async function expectNoGapOrRepeat(client: Client, name: string, goesOn: () => Promise<boolean> | boolean) {
  const tenant = client.tenant(name);
  const [orders, jobs, app] = [tenant.book<number>("orders"), queue<number>(tenant, "jobs"), functions(tenant, "app")];
  const seen = { followed: [] as number[], grouped: [] as number[], worked: [] as number[], stepped: [] as number[] };
  const errors: unknown[] = [];
  const error = (cause: unknown) => errors.push(cause);
  const subscriptions = [
    orders.observe().subscribe({ next: ({ data }) => seen.followed.push(data), error }),
    consumerGroup(orders, "group")
      .consume(({ data }) => seen.grouped.push(data))
      .subscribe({ error }),
  ];
  jobs.work((data) => void seen.worked.push(data)).closed.catch(error);
  await app.serve({ note: (n: number, call) => call.step("note", () => seen.stepped.push(n)) });
  const sent: number[] = [];
  const appends: Promise<unknown>[] = [];
  do {
    const n = sent.push(sent.length) - 1;
    appends.push(orders.append({ key: "k", data: n }));
    await Promise.all([jobs.push(n), app.invoke("note", n)]);
  } while (await goesOn());
  await Promise.all(appends);
  await until(
    "every reader",
    () => errors.length > 0 || Object.values(seen).every(({ length }) => length >= sent.length),
  );
  for (const subscription of subscriptions) subscription.unsubscribe();
  seen.worked.sort((a, b) => a - b);
  expect({ errors, ...seen }).toEqual({ errors: [], followed: sent, grouped: sent, worked: sent, stepped: sent });
  expect((await all(orders.read())).map(({ data }) => data)).toEqual(sent);
}

test.concurrent("appends, subscriptions, groups and workers go on as JWTs are renewed", async () => {
  const { name } = await gateway.tenant();
  const jwts = shortJwts(name);
  const client = await until("a JWT that lasts", () => clientOf(gateway.url, jwts.token).catch(() => undefined));
  const asked = jwts.asked;
  await expectNoGapOrRepeat(client, name, () => jwts.asked < asked + 3);
});

test.concurrent("they also go on when each token is revoked without warning", async () => {
  const { name } = await gateway.tenant();
  const { tokens } = admin.tenant(name);
  const made: string[] = [];
  const client = await clientOf(gateway.url, async () => {
    const { id, token } = await tokens.create();
    made.push(id);
    return token;
  });
  let rounds = 0;
  let revoking: Promise<unknown> | undefined;
  await expectNoGapOrRepeat(client, name, () => {
    // Not awaited, so that it lands among the next round's requests.
    if (++rounds % 5 === 0 && rounds < 25) revoking = tokens.delete(made.at(-1)!);
    return rounds < 30;
  });
  await revoking;
  expect(made).toHaveLength(5);
});

test.concurrent("an idle subscriber at its tenant's quota of subscriptions renews before the expiry", async () => {
  const { name, append } = await gateway.tenant();
  await admin.tenant(name).update({ quota: { subscriptions: 1 } });
  const jwts = shortJwts(name);
  const client = await until("a JWT that lasts", () => clientOf(gateway.url, jwts.token).catch(() => undefined));
  const next = new Promise((resolve, error) =>
    client.tenant(name).book("orders").observe().subscribe({ next: resolve, error }),
  );
  const asked = jwts.asked;
  await until("two renewals", () => jwts.asked >= asked + 2);
  await append({ data: 1 });
  expect(await next).toMatchObject({ data: 1 });
});

test.concurrent("a function that fails for a while is an outage, even past the token's expiry", async () => {
  const { name, records } = await gateway.tenant();
  const jwts = shortJwts(name);
  const state = { isDown: false, last: "", warnings: [] as string[] };
  const token = async () =>
    state.isDown ? Promise.reject(new Error("no network")) : (state.last = await jwts.token());
  const onWarning = ({ message }: Error) => void state.warnings.push(message);
  const client = await until("a JWT that lasts", () =>
    clientOf(gateway.url, token, { onWarning }).catch(() => undefined),
  );
  state.isDown = true;
  await until("a warning", () => state.warnings.length > 0);
  expect(state.warnings[0]).toBe("the token function failed: no network");
  await until("the expiry", async () => (await gateway.ask("GET", records, { token: state.last })).status === 401);
  const appending = client.tenant(name).book("orders").append({ data: 1 });
  expect(await outcomeOf(clientOf(gateway.url, token))).toBe("unavailable");
  state.isDown = false;
  expect(await outcomeOf(appending)).toBe("ok");
});

test.concurrent("a function that gives its cached token a little past the expiry ends nothing", async () => {
  const { name, append, records } = await gateway.tenant();
  const jwts = shortJwts(name);
  const client = await until("a JWT that lasts", async () => {
    const cached = await jwts.token();
    let lateAnswers = 0;
    const token = async () => {
      const hasExpired = (await gateway.ask("GET", records, { token: cached })).status === 401;
      return hasExpired && ++lateAnswers > 2 ? issuer.sign({ tenant: name, scopes: SCOPES }) : cached;
    };
    return clientOf(gateway.url, token).then(
      (made) => Object.assign(made, { isPast: () => lateAnswers > 2 }),
      () => undefined,
    );
  });
  const next = firstValueFrom(client.tenant(name).book("orders").observe());
  await Promise.race([next, until("the new token", client.isPast)]);
  await append({ data: 1 });
  expect(await next).toMatchObject({ data: 1 });
});

test("a stale token is replaced once, and a second refusal is final", async () => {
  const tenant = await gateway.tenant();
  const { id, token } = await tenant.token();
  const given: string[] = [];
  const client = await clientOf(gateway.url, () => (given.push(given.length === 0 ? "stale" : token), given.at(-1)!));
  const ended = new Promise((error) => client.tenant(tenant.name).observe().subscribe({ error }));
  await admin.tenant(tenant.name).tokens.delete(id);
  expect(await ended).toMatchObject({ code: "unauthenticated" });
  expect(given).toEqual(["stale", token, token, token]);
  expect(await outcomeOf(clientOf(gateway.url, () => undefined as never))).toBe("invalid");
});
