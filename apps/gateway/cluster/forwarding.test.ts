import { setImmediate as turn } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { opaque } from "../../../packages/log/messages.ts";
import { timingFor } from "../../../packages/log/timing.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { ManualHost } from "../../../testbed/manual-host.ts";
import type { LogService } from "../log/log-service.ts";
import { Relay } from "./relay.ts";
import { RemoteLog } from "./remote-log.ts";

const timing = timingFor();
const CALLER = { tenant: 1, token: "a token" };

/** Both ends on one clock. Nothing passes between them unless the test delivers it. */
function pair(methods: Partial<Record<keyof LogService, unknown>> = {}) {
  const host = new ManualHost();
  const appended: string[] = [];
  const append = async (_caller, { tenant }) => ({ first: appended.push(tenant) });
  const log = { append, ...methods } as LogService;
  const relay = new Relay({ host, timing, id: "indexer", log: () => log, isServing: () => true });
  const remote = new RemoteLog(host, timing, "forwarder", "main");
  async function deliver(...messages) {
    for (const message of messages) for (const role of [relay, remote]) role.receive(opaque(message));
    await turn();
  }
  /** Lets time pass with the offers heard, and gives all else that was sent. */
  function pass(ms = 0) {
    host.monotonic += ms;
    relay.tick();
    for (const message of host.sent) if (message.body.type === "offer") remote.receive(message);
    remote.tick();
    return host.sent
      .splice(0)
      .map(({ body }) => body)
      .filter(({ type }) => type !== "offer");
  }
  pass();
  const send = (tenant: string) => remote.append(CALLER, { tenant, frame: new Uint8Array() });
  return { host, remote, appended, deliver, pass, send };
}

test("an append whose request and then whose answer is lost runs once", async () => {
  const { appended, deliver, pass, send } = pair();
  const answer = send("a");
  expect(pass()).toMatchObject([{ type: "forward" }]);
  await deliver(...pass(2 * timing.detectMs));
  expect(pass()).toMatchObject([{ type: "forwarded" }]);
  await deliver(...pass(2 * timing.detectMs));
  await deliver(...pass());
  expect(await answer).toEqual({ first: 1 });
  expect(appended).toEqual(["a"]);
});

test("a repeat runs nothing, whether it comes during the append or after its answer is forgotten", async () => {
  const { appended, deliver, pass, send } = pair();
  const answers = [send("a")];
  const [request] = pass();
  await deliver(request, request);
  await deliver(...pass());
  answers.push(send("b"));
  await deliver(...pass());
  await deliver(...pass());
  await deliver(request);
  expect(pass()).toEqual([]);
  expect(await Promise.all(answers)).toEqual([{ first: 1 }, { first: 2 }]);
  expect(appended).toEqual(["a", "b"]);
});

test("however messages are lost, repeated and reordered, each append runs once and gets its own answer", async () => {
  const step = fc.oneof(fc.constantFrom("append", "wait"), fc.nat());
  const property = fc.asyncProperty(fc.array(step, { maxLength: 60, size: "max" }), async (steps) => {
    const { appended, deliver, pass, send } = pair();
    const [answers, everSent] = [[], []] as [Promise<{ first: number }>[], unknown[]];
    for (const each of steps) {
      if (each === "append") answers.push(send(`${answers.length}`));
      else if (each !== "wait" && everSent.length > 0) await deliver(everSent[each % everSent.length]);
      everSent.push(...pass(each === "wait" ? timing.retryMs : 0));
    }
    await deliver(...pass(2 * timing.detectMs));
    await deliver(...pass());
    await deliver(...everSent);
    const ran = (await Promise.all(answers)).map(({ first }) => appended[first - 1]);
    expect(ran).toEqual(answers.map((_, index) => `${index}`));
    expect(appended).toHaveLength(answers.length);
  });
  await fc.assert(property, { seed: 1, numRuns: 100 });
});

test("a refusal arrives with its code and details", async () => {
  const refusal = WeftlogError.from({ code: "trimmed", message: "gone", floor: 7 });
  const { deliver, pass, send } = pair({ append: () => Promise.reject(refusal) });
  const failure = send("a").catch((error) => error);
  await deliver(...pass());
  await deliver(...pass());
  expect(await failure).toMatchObject({ code: "trimmed", message: "gone", details: { floor: 7 } });
});

test("an abort that is lost is repeated, and ends the waiting read", async () => {
  const read = (_caller, _request, signal) => new Promise((end) => signal.addEventListener("abort", () => end("page")));
  const { remote, deliver, pass } = pair({ read });
  const leave = new AbortController();
  const page = remote.read(CALLER, { tenant: "a", waitMs: 60_000 }, leave.signal);
  await deliver(...pass());
  leave.abort();
  expect(pass()).toContainEqual(expect.objectContaining({ type: "abort" }));
  await deliver(...pass(2 * timing.detectMs));
  await deliver(...pass());
  expect(await page).toBe("page");
});

test("an append that a quota holds back outlasts the time to give up, until its sender aborts", async () => {
  const append = (_caller, _request, holding) =>
    new Promise((end) => holding.addEventListener("abort", () => end("ended")));
  const { remote, deliver, pass } = pair({ append });
  const holding = new AbortController();
  const answer = remote.append(CALLER, { tenant: "a", frame: new Uint8Array() }, holding.signal);
  for (let ms = 0; ms < 10 * timing.giveUpMs; ms += timing.detectMs) await deliver(...pass(timing.detectMs));
  holding.abort();
  await deliver(...pass());
  await deliver(...pass());
  expect(await answer).toBe("ended");
});

test("a held append keeps no later answer from being forgotten, and still runs once", async () => {
  const runs: string[] = [];
  const append = (_caller, { tenant }, holding) =>
    new Promise((end) => {
      runs.push(tenant);
      holding?.addEventListener("abort", () => end("ended"));
    });
  const { remote, deliver, pass, send } = pair({ append });
  const holding = new AbortController();
  const answer = remote.append(CALLER, { tenant: "held", frame: new Uint8Array() }, holding.signal);
  const [request] = pass();
  await deliver(request, request);
  await deliver(...pass());
  void send("later");
  const [later] = pass();
  expect(later).toMatchObject({ id: 2, floor: 2 });
  await deliver(later, request);
  holding.abort();
  await deliver(...pass());
  await deliver(...pass(), request);
  expect(await answer).toBe("ended");
  expect(runs).toEqual(["held", "later"]);
});

test("when the other gateway goes silent, only what was sent and changes something has an unknown outcome", async () => {
  const { host, remote, send } = pair();
  const sent = [send("a"), remote.read(CALLER, { tenant: "a" })];
  host.monotonic += timing.detectMs + 1;
  remote.tick();
  const codes = await Promise.all([...sent, send("b")].map((answer) => answer.catch(({ code }) => code)));
  expect(codes).toEqual(["outcome_unknown", "unavailable", "unavailable"]);
  expect(remote.whyNotReady()).toBeDefined();
});
