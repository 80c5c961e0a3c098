/** Requests that race through two gateways, which share nothing but the log. */
import { beforeAll, expect, test } from "vitest";
import { startCluster } from "../../testbed/cluster.ts";
import { producer } from "./streams.ts";

let cluster;
beforeAll(async () => {
  cluster = await startCluster({ gateways: 2, policy: "replace", detectMs: 10_000 });
  await (await cluster.connect()).tenant("acme").create();
});

async function call(gateway, method, path, body?, headers?) {
  const response = await fetch(`${cluster.urls[gateway % 2]}/v1/tenants/acme/streams/${path}`, {
    method,
    body,
    headers: { authorization: `Bearer ${cluster.token}`, "content-type": "application/json", ...headers },
  });
  return { status: response.status, text: await response.text() };
}

const race = async (count, send) =>
  (await Promise.all(Array.from({ length: count }, (_, n) => send(n)))).map(({ status }) => status);
const sorted = (numbers) => numbers.toSorted((a, b) => a - b);
const read = async (path) => JSON.parse((await call(0, "GET", path)).text);

test("of several who make one stream, one does, and only its body is there", async () => {
  const statuses = await race(6, (n) => call(n, "PUT", "made", `${n}`));
  expect(sorted(statuses)).toEqual([200, 200, 200, 200, 200, 201]);
  expect(await read("made")).toEqual([statuses.indexOf(201)]);
});

test("a producer's append that reaches both gateways is stored once", async () => {
  await call(0, "PUT", "once");
  for (let seq = 0; seq < 10; seq++) {
    expect(sorted(await race(2, (n) => call(n, "POST", "once", `${seq}`, producer("p", seq))))).toEqual([200, 204]);
  }
  expect(await read("once")).toEqual([0, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
});

test("a replaced producer writes nothing after its successor", async () => {
  for (let round = 0; round < 5; round++) {
    await call(0, "PUT", `fenced/${round}`);
    const [old] = await race(2, (epoch) =>
      call(epoch + round, "POST", `fenced/${round}`, `${epoch}`, producer("p", 0, epoch)),
    );
    expect([old, await read(`fenced/${round}`)]).toBeOneOf([
      [200, [0, 1]],
      [403, [1]],
    ]);
  }
});

test("Stream-Seq only rises", async () => {
  await call(0, "PUT", "rising");
  const statuses = await race(10, (n) => call(n, "POST", "rising", `${n}`, { "stream-seq": `${n}` }));
  expect(statuses.filter((status) => status !== 204 && status !== 409)).toEqual([]);
  expect(await read("rising")).toEqual([...statuses.keys()].filter((n) => statuses[n] === 204));
});

test("nothing follows the append that closes a stream, and nothing that was accepted is lost", async () => {
  await call(0, "PUT", "closing");
  const statuses = await race(12, (n) => call(n, "POST", "closing", `${n}`, { "stream-closed": `${n === 3}` }));
  const messages = await read("closing");
  expect(messages.at(-1)).toBe(3);
  expect(statuses).toEqual(statuses.map((_, n) => (messages.includes(n) ? 204 : 409)));
});
