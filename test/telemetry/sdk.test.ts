/** A program with providers of its own, and Weftlog embedded in it. */
import { context, metrics, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import { BasicTracerProvider, InMemorySpanExporter, ParentBasedSampler } from "@opentelemetry/sdk-trace-base";
import { SamplingDecision, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { firstValueFrom } from "rxjs";
import { beforeAll, beforeEach, expect, test } from "vitest";
import { open } from "../../apps/embedded/index.ts";
import { type Book, connect, type Tenant } from "../../packages/sdk/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { consumerGroup, processor } from "../../packages/sdk/libraries/streams/index.ts";
import { MAX_HEADERS_BYTES } from "../../packages/wire/limits.ts";
import { defer } from "../../testbed/cleanup.ts";
import { startCollector } from "../../testbed/collector.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";

const OWN = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const exporter = new InMemorySpanExporter();
const reader = new (class extends MetricReader {
  async onShutdown() {}
  async onForceFlush() {}
})();
let isSampling = true;
let tenant: Tenant;
let book: Book;
let books = 0;

const spans = (name: string) => exporter.getFinishedSpans().filter((span) => span.name === name);
const headersOf = async () => (await book.page()).records.map(({ headers }) => headers);

beforeAll(async () => {
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  const client = await open({ data: scratchDir() });
  defer(() => client.close());
  tenant = client.tenant("acme");
  await tenant.create();
  // Set late on purpose: this would be refused if `open` had set one.
  const decide = () => ({ decision: isSampling ? SamplingDecision.RECORD_AND_SAMPLED : SamplingDecision.NOT_RECORD });
  const sampler = new ParentBasedSampler({ root: { shouldSample: decide } });
  const provider = new BasicTracerProvider({ sampler, spanProcessors: [new SimpleSpanProcessor(exporter)] });
  expect(trace.setGlobalTracerProvider(provider)).toBe(true);
  context.setGlobalContextManager(new AsyncLocalStorageContextManager());
});

beforeEach(async () => {
  book = tenant.book(`b${++books}`);
  await book.create();
  isSampling = true;
  exporter.reset();
});

test("appends that share a frame each get a whole trace, under the caller's span", async () => {
  const checkout = (data: number) =>
    trace.getTracer("shop").startActiveSpan("checkout", (span) => book.append({ data }).finally(() => span.end()));
  await Promise.all([1, 2, 3].map(checkout));
  await until("storage's spans", () => spans("store").length === 3);
  for (const root of spans("checkout")) {
    const all = exporter.getFinishedSpans().filter((span) => span.spanContext().traceId === root.spanContext().traceId);
    const names = ["append", `append ${book.name}`, "checkout", "cut", "index", "queue", "store"];
    expect(all.map(({ name }) => name).toSorted()).toEqual(names);
  }
  expect(spans(`append ${book.name}`)[0]).toMatchObject({
    kind: SpanKind.PRODUCER,
    attributes: { "messaging.system": "weftlog", "messaging.operation.type": "send", "weftlog.tenant": "acme" },
  });
});

test("a tick's appends to a book are one batch, which fails if one of them does", async () => {
  const appends = [book.append({ data: 1 }), book.append([{ data: 2 }, { data: 3 }])];
  await expect(book.append({ data: 4 }, { unless: [{ after: 0 }] })).rejects.toThrow();
  await Promise.all([...appends, book.append({ data: 5 })]);
  expect(spans(`append ${book.name}`).map(({ attributes }) => attributes)).toMatchObject([
    { "messaging.batch.message_count": 4, "error.type": "condition_failed" },
    { "messaging.message.id": expect.any(String) },
  ]);
  const headers = (await book.page()).records.map((record) => record.headers?.traceparent);
  expect(headers.map((header) => header === headers[0])).toEqual([true, true, true, false]);
});

test("a batch that spans frames ends with its last answer, and names its first record", async () => {
  const data = new Uint8Array(10_000);
  const appended = await Promise.all(Array.from({ length: 100 }, () => book.append({ data })));
  expect(spans("append").length, "frames").toBeGreaterThan(1);
  expect(spans(`append ${book.name}`).map(({ attributes }) => attributes)).toMatchObject([
    { "messaging.batch.message_count": 100, "messaging.message.id": String(appended[0]!.first) },
  ]);
});

test("an append after one that was refused at once gets a span of its own", async () => {
  const refused = book.append({ data: 1, tags: [""] });
  const [{ first }] = await Promise.all([book.append({ data: 2 }), expect(refused).rejects.toThrow("tags")]);
  expect(spans(`append ${book.name}`).map(({ attributes }) => attributes)).toMatchObject([
    { "error.type": "invalid" },
    { "messaging.message.id": String(first) },
  ]);
});

test("a tick that goes back and forth between books has one span for each", async () => {
  const other = tenant.book(`${book.name}-other`);
  await other.create();
  await Promise.all([book, other, book, other, book].map((each, data) => each.append({ data })));
  const countsOf = ({ name }: Book) =>
    spans(`append ${name}`).map(({ attributes }) => attributes["messaging.batch.message_count"]);
  expect([book, other].map(countsOf)).toEqual([[3], [2]]);
});

test("a server that samples everything leaves alone what the SDK did not sample", async () => {
  const collector = await startCollector();
  const server = await startServer({
    env: {
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: `${collector.url}/v1/traces`,
      OTEL_EXPORTER_OTLP_PROTOCOL: "http/json",
      OTEL_TRACES_SAMPLER: "always_on",
    },
  });
  const client = await connect({ url: server.url, token: server.token });
  const remote = client.tenant("acme").book("remote");
  await remote.tenant.create();
  await remote.create();
  for (isSampling of [false, true, false]) await remote.append({ data: 1 });
  await client.close();
  await server.stop();
  const { traceId } = spans("append remote")[0]!.spanContext();
  expect(collector.spans.map((span) => span.traceId)).toEqual(Array(5).fill(traceId));
});

test("the header is added only for a sampled span, never over the user's, and never past a limit", async () => {
  const large = { h: "x".repeat(MAX_HEADERS_BYTES - 20) };
  const mine = { data: 1, headers: { a: "b" } };
  await book.append([mine, { data: 2, headers: { traceparent: OWN } }]);
  await book.append({ data: 3, headers: large });
  isSampling = false;
  const appending = book.append({ data: 4 });
  isSampling = true;
  await appending;
  const { traceId, spanId } = spans(`append ${book.name}`)[0]!.spanContext();
  const traceparent = `00-${traceId}-${spanId}-01`;
  expect(await headersOf()).toEqual([{ a: "b", traceparent }, { traceparent: OWN }, large, undefined]);
  expect(mine.headers).toEqual({ a: "b" });
  expect(spans("append"), "the gateway follows the client's choice").toHaveLength(2);
  await expect(book.append({ data: 5, headers: ["x"] as never })).rejects.toMatchObject({ code: "invalid" });
});

test.each([undefined, {}, { a: "b" }])(
  "a retry under a key matches, sampled or not, with headers %j",
  async (headers) => {
    const record = { data: 1, key: "k", tags: ["t"], headers };
    const options = { idempotencyKey: book.name };
    const first = await book.append([record, record], options);
    expect(await book.append([record, record], options)).toEqual(first);
    isSampling = false;
    expect(await book.append([record, record], options)).toEqual(first);
    const other = book.append([record, { ...record, headers: { a: "c" } }], options);
    await expect(other).rejects.toMatchObject({ code: "idempotency_mismatch" });
  },
);

test("every way to consume runs its handler in a span that links to the record's", async () => {
  await book.append({ data: 1, key: "k" });
  const active = async () => trace.getActiveSpan()!.spanContext().spanId;
  const inside = [
    await firstValueFrom(book.consume({}, active)),
    await firstValueFrom(consumerGroup(book, "billing").consume(active)),
    await firstValueFrom(processor(book, "totals").run(active)),
  ];
  const processed = spans(`process ${book.name}`);
  expect(processed.map((span) => span.spanContext().spanId)).toEqual(inside);
  expect(processed.map(({ attributes }) => attributes["messaging.consumer.group.name"])).toEqual([
    undefined,
    "billing",
    "totals",
  ]);
  const { traceId, spanId } = spans(`append ${book.name}`)[0]!.spanContext();
  for (const span of processed)
    expect(span).toMatchObject({ kind: SpanKind.CONSUMER, links: [{ context: { traceId, spanId } }] });
  expect(spans("append"), "bookkeeping is not traced").toHaveLength(1);
});

test("each attempt at a queue's message links to its push", async () => {
  const jobs = queue(tenant, "jobs");
  await jobs.push(1);
  jobs.work((_, { attempt }) => (attempt === 1 ? Promise.reject(new RangeError("no")) : undefined), { backoffMs: 0 });
  await until("two attempts", () => spans("process jobs").length === 2);
  await jobs.close();
  const { traceId, spanId } = spans("push jobs")[0]!.spanContext();
  const links = [{ context: { traceId, spanId } }];
  expect(spans("process jobs")).toMatchObject([
    { links, status: { code: SpanStatusCode.ERROR }, attributes: { "error.type": "RangeError" } },
    { links, status: { code: SpanStatusCode.UNSET } },
  ]);
  expect(spans("append").map((span) => span.parentSpanContext?.spanId)).toEqual([spanId]);
});

test("the client's metrics and the server's reach the program's provider", async () => {
  await book.append([{ data: 1 }, { data: 2 }]);
  await expect(book.append({ data: 3 }, { unless: [{ after: 0 }] })).rejects.toThrow();
  await firstValueFrom(book.consume({}, () => {}));
  const all = (await reader.collect()).resourceMetrics.scopeMetrics.flatMap((scope) => scope.metrics);
  const points = (name: string) =>
    [...all.find(({ descriptor }) => descriptor.name === name)!.dataPoints].filter(
      ({ attributes }) => attributes["messaging.destination.name"] === book.name || attributes.tenant === "acme",
    );
  expect(points("messaging.client.sent.messages")).toMatchObject([
    { value: 2 },
    { value: 1, attributes: { "error.type": "condition_failed" } },
  ]);
  expect(points("messaging.client.operation.duration")).toMatchObject([
    { value: { count: 1 } },
    { value: { count: 1 } },
  ]);
  for (const name of ["messaging.process.duration", "messaging.client.consumed.messages", "weftlog.append.records"]) {
    expect(points(name), name).toHaveLength(1);
  }
});
