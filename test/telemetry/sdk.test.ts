/** A program with providers of its own, and Weftlog embedded in it. */
import { context, metrics, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import { BasicTracerProvider, InMemorySpanExporter, ParentBasedSampler } from "@opentelemetry/sdk-trace-base";
import { SamplingDecision, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { firstValueFrom } from "rxjs";
import { beforeAll, beforeEach, expect, test } from "vitest";
import { open } from "../../apps/embedded/index.ts";
import { type Book, type Client, connect, type Tenant } from "../../packages/sdk/index.ts";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { store } from "../../packages/sdk/libraries/store/index.ts";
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
let client: Client;
let tenant: Tenant;
let book: Book;
let books = 0;

const spans = (name: string) => exporter.getFinishedSpans().filter((span) => span.name === name);
const headersOf = async () => (await book.page()).records.map(({ headers }) => headers);

beforeAll(async () => {
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  client = await open({ data: scratchDir() });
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

/** Runs the work as a caller's request, and gives its trace: a span a line, indented under its parent. */
async function traceOf(work: () => Promise<unknown>): Promise<string[]> {
  const root = await trace
    .getTracer("shop")
    .startActiveSpan("request", (span) => work().then(() => (span.end(), span)));
  const below = (id: string, indent: string): string[] =>
    exporter
      .getFinishedSpans()
      // The event loop may or may not be busy, and an append's stages have a test of their own.
      .filter(
        ({ parentSpanContext, name }) =>
          parentSpanContext?.spanId === id && !/^(turn|queue|store|cut|index)$/.test(name),
      )
      .sort(({ startTime: a }, { startTime: b }) => a[0] - b[0] || a[1] - b[1])
      .flatMap((span) => [indent + span.name, ...below(span.spanContext().spanId, `${indent}  `)]);
  return below(root.spanContext().spanId, "");
}

test("every way to read has a span in the caller's trace, with the gateway's under it", async () => {
  await book.append({ tags: ["t"], data: 1 });
  const lines = await traceOf(async () => {
    for await (const _ of book.read());
    await book.readNext();
    await book.readPrev({ tag: "t" });
    await book.count();
    await book.tail();
    await tenant.page({ limit: 1 });
    await book.page({ tag: "none", waitMs: 50 });
    await tenant
      .book("missing")
      .page()
      .catch(() => {});
  });
  const read = [`read ${book.name}`, "  read"];
  expect([...new Set(lines)]).toContain("    poll");
  const queries = [`count ${book.name}`, "  tenant.count", `tail ${book.name}`, "  book.tail"];
  expect(lines.filter((line) => line !== "    poll")).toEqual(
    [read, read, read, queries, ["read", "  read"], read, ["read missing", "  read"]].flat(),
  );
  const attributes = { "weftlog.tenant": "acme", "weftlog.book": book.name, "weftlog.read.records": 1 };
  expect(spans(`read ${book.name}`)[0]).toMatchObject({ kind: SpanKind.CLIENT, attributes });
  expect(spans("read")[0]).toMatchObject({ kind: SpanKind.SERVER, attributes });
  for (const failed of [spans("read missing")[0], spans("read").at(-1)]) {
    expect(failed).toMatchObject({ status: { code: SpanStatusCode.ERROR }, attributes: { "error.type": "not_found" } });
  }
});

test("a read that its tenant's rate holds back shows that wait", async () => {
  const slow = client.tenant("slow");
  await slow.create({ quota: { readBytesPerSecond: 100_000 } });
  await slow.book("b").create();
  await slow.book("b").append({ data: new Uint8Array(120_000) });
  await slow.book("b").page();
  expect(await traceOf(() => slow.book("b").page())).toContain("  quota");
});

test("a transaction shows its attempts, their reads and commits, and the key of a conflict", async () => {
  const accounts = store<number>(tenant, "accounts");
  await accounts.set("ada", 0);
  let runs = 0;
  const lines = await traceOf(() =>
    accounts.transaction(async (tx) => {
      const balance = await tx.get("ada");
      if (runs++ === 0) await accounts.set("ada", 5);
      tx.set("ada", balance! + 1);
    }),
  );
  const read = (indent: string) => [`${indent}read accounts/$store`, `${indent}  read`];
  const commit = ["    commit", "      append"];
  const lost = ["  attempt", ...read("    "), "    set accounts", "      append", ...commit, ...read("      ")];
  expect(lines).toEqual(["transaction accounts", ...lost, "  attempt", ...read("    "), ...commit]);
  expect(spans("attempt").map(({ attributes }) => attributes)).toEqual([
    {
      "weftlog.attempt": 1,
      "weftlog.outcome": "conflict",
      "weftlog.conflict.store": "accounts",
      "weftlog.conflict.key": "ada",
    },
    { "weftlog.attempt": 2, "weftlog.outcome": "committed" },
  ]);
  const both = await Promise.all([1, 2].map(() => traceOf(() => accounts.get("ada"))));
  expect(both).toEqual([read(""), read("")]);
});

test("subscriptions, consumers and bookkeeping stay out of the trace that started them", async () => {
  const jobs = queue(tenant, "background");
  const accounts = store<string>(tenant, "swept");
  await Promise.all([book.append({ data: 1 }), jobs.push(1), accounts.set("k", "")]);
  const lines = await traceOf(async () => {
    await firstValueFrom(book.consume({}, () => {}));
    await firstValueFrom(consumerGroup(book, "g").consume(() => {}));
    await new Promise((handled) => jobs.work(handled));
    await jobs.close();
    await firstValueFrom(accounts.observe("k"));
    await accounts.set("k", "x".repeat(1_000_000));
    await until("the compactor's report", async () => (await tenant.book("swept/$store/upkeep").tail()).last);
  });
  expect(lines).toEqual(["set swept", "  append"]);
});

test("a read has no span with no caller, an unsampled one, or one that has ended", async () => {
  const tracer = trace.getTracer("shop");
  await book.page();
  await tracer.startActiveSpan("request", (span) => (span.end(), book.page()));
  isSampling = false;
  await tracer.startActiveSpan("request", () =>
    store(tenant, "accounts").transaction((tx) => Promise.all([book.page(), tx.get("k")])),
  );
  expect(exporter.getFinishedSpans().map(({ name }) => name)).toEqual(["request"]);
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

test("an invocation, its steps and its children are in the caller's trace, and a replay repeats no span", async () => {
  const app = functions(tenant, "traced");
  const tracer = trace.getTracer("shop");
  const pay = ({ attempt }) =>
    attempt === 1 ? Promise.reject(new RangeError("busy")) : tracer.startSpan("bank").end();
  const worker = await app.serve({
    order: (_, call) =>
      call
        .step("pay", pay)
        .then(() => call.waitFor("go"))
        .then(() => call.invoke("ship")),
    ship: () => Promise.reject(new TypeError("no van")),
  });
  const ordered = tracer.startActiveSpan("checkout", (span) =>
    app.invoke("order", null, { id: "a" }).catch(() => span.end()),
  );
  await until("a suspension", () => spans("run order").length > 0);
  await app.signal("a", "go");
  await ordered;
  await until("the last run's span", () => spans("run order").at(-1).status.code === SpanStatusCode.ERROR);
  const parentOf = (name) =>
    exporter.getFinishedSpans().find((span) => span.spanContext().spanId === spans(name)[0].parentSpanContext.spanId)
      .name;
  const names = ["invoke order", "run order", "step pay", "bank", "invoke ship", "run ship"];
  expect(names.map(parentOf)).toEqual([
    "checkout",
    "invoke order",
    "run order",
    "step pay",
    "run order",
    "invoke ship",
  ]);
  expect(spans("step pay")).toMatchObject([{ events: [{ attributes: { "exception.type": "RangeError" } }] }]);
  expect(spans("run order")[0].attributes).toMatchObject({
    "weftlog.invocation": "a",
    "weftlog.outcome": "suspended",
    "weftlog.wait.worker.ms": expect.any(Number),
  });
  expect(spans("run ship")[0].attributes["error.type"]).toBe("TypeError");

  exporter.reset();
  await app.invoke("ship", null, { traceparent: OWN.replace(/01$/, "00") }).catch(() => {});
  await app.invoke("ship", null, { traceparent: OWN }).catch(() => {});
  await worker.close();
  expect(spans("run ship").map((span) => span.spanContext().traceId)).toEqual([OWN.split("-")[1]]);
});

test("a run names the tenant that holds the slots of a worker across tenants", async () => {
  const client = await open({ data: scratchDir() });
  defer(() => client.close());
  const [hog, small] = ["hog", "small"].map((name) => client.tenant(name));
  await Promise.all([hog.create(), small.create()]);
  let held = 0;
  let release;
  const released = new Promise((resolve) => (release = resolve));
  await functions(client.allTenants(), "app").serve(
    { f: (holds) => (holds ? (held++, released) : 0) },
    { concurrency: 4 },
  );
  for (let n = 0; n < 3; n++) await functions(hog, "app").start("f", true);
  await until("the hog's runs", () => held === 3);
  await functions(small, "app").invoke("f", false);
  await until("the span", () => spans("run f").length === 1);
  expect(spans("run f")[0].attributes).toMatchObject({ "weftlog.tenant": "small", "weftlog.culprit": "hog" });
  release();
});
