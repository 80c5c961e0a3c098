/** Clients that are not ours, through all that a gateway goes through. None of them has retries added here. */
import { DurableStream, IdempotentProducer, stream } from "@durable-streams/client";
import { expect, test } from "vitest";
import { startCluster } from "../../testbed/cluster.ts";
import { until } from "../../testbed/until.ts";
import { openPage, startBrowser } from "../support/browser.ts";

test("an EventSource and the Durable Streams client miss and repeat nothing while a gateway is away", async () => {
  const args = { gateway: ["--cors", "*"] };
  const [cluster, browser] = await Promise.all([
    startCluster({ gateways: 2, policy: "mask", copies: 1, proxied: true, args }),
    startBrowser(),
  ]);
  const [steady, upset] = cluster.all("gateway");
  const tenant = (await cluster.connect({ url: steady.url })).tenant("acme");
  await tenant.create();
  const { token } = await tenant.tokens.create({ scopes: ["read"] });
  const at = ({ url }) => ({
    url: `${url}/v1/tenants/acme/streams/s`,
    headers: { Authorization: `Bearer ${cluster.token}` },
    contentType: "application/json",
  });
  const writer = await DurableStream.create(at(steady));
  const written = [];
  const write = () => writer.append(`${written.push(written.length) - 1}`);

  const page = await openPage(browser);
  await page.goto(`${steady.url}/healthz`);
  await page.evaluate(`
    const follow = (path, type, messagesOf) => {
      const reader = { source: new EventSource("${upset.url}/v1/tenants/acme/" + path + "&access_token=${token}"), seen: [], refusals: 0 };
      reader.source.addEventListener(type, ({ data }) => reader.seen.push(...messagesOf(JSON.parse(data))));
      reader.source.addEventListener("problem", () => reader.refusals++);
      return reader;
    };
    globalThis.readers = [
      follow("books/s/records?after=0", "message", (record) => [record.data]),
      follow("streams/s?offset=-1&live=sse", "data", (messages) => messages),
    ];
  `);
  const pageReaders = () =>
    page.evaluate<{ seen: number[]; refusals: number }[]>(`readers.map(({ source, seen, refusals }) => {
      if (source.readyState === source.CLOSED) throw new Error(source.url + " has given up");
      return { seen, refusals };
    })`);
  const polled = [];
  const stop = (await stream(at(upset))).subscribeJson(({ items }) => void polled.push(...items));

  async function allCatchUp() {
    await write();
    const all = async () => [polled, ...(await pageReaders()).map(({ seen }) => seen)];
    await until("the readers", async () => (await all()).every(({ length }) => length >= written.length));
    expect(await all()).toEqual([written, written, written]);
  }

  await allCatchUp();
  // It stops in the middle of the streams, and starts again while it cannot reach NATS.
  await Promise.all([write(), upset.stop(), write()]);
  upset.isolate();
  await upset.restart();
  await until("the gateway to listen", async () => (await upset.readiness()).status === 503);
  const errors = [];
  const producer = new IdempotentProducer(new DurableStream(at(upset)), "p", { onError: (e) => errors.push(e) });
  await write();
  producer.append(`${written.push(written.length) - 1}`);
  await until("a refusal of each", async () => (await pageReaders()).every(({ refusals }) => refusals > 0));
  upset.rejoin();
  await producer.flush();
  expect(errors).toEqual([]);
  await allCatchUp();

  upset.isolate();
  await write();
  upset.rejoin();
  await allCatchUp();
  stop();
});
