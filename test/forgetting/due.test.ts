import { setImmediate as nextTurn } from "node:timers/promises";
import fc from "fast-check";
import { afterEach, expect, test, vi } from "vitest";
import { Tasks, wait } from "../../packages/log/task.ts";
import { timingFor } from "../../packages/log/timing.ts";
import { commandPart } from "../../packages/vlog/index/frame-header.ts";
import { FLUSH_LIMITS } from "../../packages/vlog/index/log-index.ts";
import { streamKey } from "../../packages/vlog/index/store/keys.ts";
import { LmdbIndexStore } from "../../packages/vlog/index/store/lmdb.ts";
import { usageOf } from "../../packages/vlog/index/usage.ts";
import { purge } from "../../packages/vlog/janitor/purge.ts";
import { RetentionSweeper } from "../../packages/vlog/janitor/retention.ts";
import { StreamExpiry } from "../../packages/vlog/janitor/stream-expiry.ts";
import { range } from "../client/records.ts";
import { partOf } from "../index/pair.ts";
import { Rig, TINY } from "../index/rig.ts";

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
/** Its data, and a byte of flags. */
const RECORD_BYTES = 2;

afterEach(() => void vi.restoreAllMocks());

const recordsTo = (tenant, book, count = 1) =>
  partOf({ tenant, appends: [{ records: range(count).map(() => ({ book, data: "1" })) }] });
const tokenOf = (id, expiresAt) => ({ type: "addToken", token: { id, hash: "", scopes: ["read"], expiresAt } });

/** One gateway's retention, or its expiry of streams, on a real index, a round at a time. */
class Gateway {
  isJanitor = true;
  wallOffsetMs = 0;
  rig;
  scene;
  private startRound;
  private readonly Work;

  constructor(limits = FLUSH_LIMITS, Work: typeof RetentionSweeper | typeof StreamExpiry = RetentionSweeper) {
    this.Work = Work;
    this.rig = new Rig(limits);
    this.start();
  }

  command(tenant, command) {
    return this.rig.write([commandPart(tenant, command)])[0];
  }

  held(tenant, name) {
    const { catalog, postings } = this.rig.index;
    const { id, floor } = catalog.book(tenant, name);
    return postings.search({ stream: streamKey(tenant, id), after: floor, before: Infinity, limit: Infinity }).length;
  }

  async round(ms = 1000) {
    const { startRound } = this;
    this.rig.wait(ms);
    this.startRound = undefined;
    startRound();
    await this.runUntil(() => this.startRound !== undefined);
  }

  async purge() {
    let isDone = false;
    const { scene } = this;
    scene.tasks.run(
      (function* () {
        yield* purge(scene);
        isDone = true;
      })(),
    );
    await this.runUntil(() => isDone);
  }

  async restart(writes = Infinity) {
    await this.rig.restart(writes);
    this.start();
  }

  private async runUntil(holds) {
    while (!holds()) {
      this.rig.index.flushIfDue();
      this.scene.tasks.tick();
      await nextTurn();
    }
  }

  private start() {
    const { rig } = this;
    const { index, bodies, store } = rig;
    const clocks = { monotonicMs: () => rig.time, wallMs: () => rig.time + this.wallOffsetMs };
    const host = { ...clocks, soon: (task) => task(), later: rig.host.later.bind(rig.host), note: () => {} };
    const tasks = new Tasks(host);
    const leaderClient = { ask: (_petition, done) => done() };
    const submit = (frame, answer) => answer(rig.write([frame])[0]);
    tasks.sleep = () => wait((resume) => (this.startRound = resume));
    this.scene = { host, tasks, timing: timingFor(), index, head: index.state, bodies, store, leaderClient, submit };
    tasks.run(new this.Work(this.scene, () => this.isJanitor).run());
  }
}

/** Each has a token, a book of every kind of retention with a record that is not due, and a deleted book. */
function addIdleTenants(gateway, count) {
  const retentions = { inherits: undefined, none: {}, age: { seconds: 86_400 }, size: { bytes: 100 } };
  const partsOf = (tenant) => [
    commandPart(tenant, { type: "openTenant", name: `${tenant}`, settings: { retention: { seconds: 86_400 } } }),
    commandPart(tenant, tokenOf("token", gateway.rig.time + DAY_MS)),
    ...Object.entries({ ...retentions, deleted: {} }).flatMap(([book, retention]) => [
      commandPart(tenant, { type: "createBook", book, settings: { retention } }),
      recordsTo(tenant, book),
    ]),
    commandPart(tenant, { type: "deleteBook", book: "deleted" }),
  ];
  gateway.rig.write(range(count).flatMap((n) => partsOf(n + 1)));
}

/** The store checks each row that it reads. */
const watchRowsRead = () => vi.spyOn(LmdbIndexStore.prototype, "verified").mock.calls;

test("a new janitor reads no idle tenant's rows after a restart, and wakes for each when it is due", async () => {
  const gateway = new Gateway();
  addIdleTenants(gateway, 1000);
  gateway.rig.write(range(5000).map((n) => commandPart(500, { type: "createBook", book: `empty-${n}`, settings: {} })));
  gateway.command(500, { type: "updateBook", book: "age", changes: { retention: { seconds: 3600 } } });
  gateway.command(501, tokenOf("soon", gateway.rig.time + HOUR_MS));
  gateway.isJanitor = false;
  while (gateway.rig.index.catalog.reviews.first() !== undefined) await gateway.round();
  await gateway.round();
  await gateway.restart();
  gateway.isJanitor = true;

  const rowsRead = watchRowsRead();
  await gateway.round(HOUR_MS / 2);
  expect([gateway.held(500, "age"), usageOf(gateway.rig.index.catalog, 501).tokens]).toEqual([1, 2]);
  await gateway.round(HOUR_MS / 2);
  expect([gateway.held(500, "age"), usageOf(gateway.rig.index.catalog, 501).tokens]).toEqual([0, 1]);
  gateway.rig.write([recordsTo(502, "size", 100)]);
  await gateway.round();
  expect(gateway.held(502, "size")).toBe(100 / RECORD_BYTES);
  expect(rowsRead.length).toBeLessThan(200);

  vi.restoreAllMocks();
  await gateway.round(DAY_MS);
  for (const tenant of [1, 1000]) {
    expect(["inherits", "none", "age", "size"].map((book) => gateway.held(tenant, book))).toEqual([0, 1, 0, 1]);
    expect(gateway.rig.index.catalog.token(tenant, "token")).toBeUndefined();
  }
});

test("one tenant's small trim sets off no survey, and its purge visits no other tenant's rows", async () => {
  const gateway = new Gateway();
  addIdleTenants(gateway, 1000);
  await gateway.round();
  await gateway.purge();
  const { index } = gateway.rig;
  const { deathsVersion } = index;
  gateway.command(1, { type: "trim", book: "none", through: index.position });
  gateway.command(2, { type: "closeTenant" });
  expect(index.deathsVersion).toBe(deathsVersion);

  const visited = new Set();
  for (const table of ["tokens", "books", "bookNames", "deadlines"]) {
    const scan = index.catalog[table].scan.bind(index.catalog[table]);
    index.catalog[table].scan = (prefix, from, visit) =>
      scan(prefix, from, (key, row) => visited.add(key.slice(0, 4)) && visit(key, row));
  }
  await gateway.purge();
  expect([...visited]).toEqual(["\0\0\0\x01", "\0\0\0\x02"]);
  const rowsOf = (table) => [...table.slices(Infinity)].flat().length;
  const { tokensByExpiry, deadlinesByTime, deaths } = index.catalog;
  expect([tokensByExpiry, deadlinesByTime, deaths].map(rowsOf)).toEqual([999, 2 * 999, 0]);

  for (const n of range(100)) gateway.command(n + 3, { type: "trim", book: "none", through: index.position });
  expect(index.deathsVersion).toBeGreaterThan(deathsVersion);
});

test("a default reaches thousands of books over two rounds and a restart, and holds up no other tenant", async () => {
  const gateway = new Gateway();
  addIdleTenants(gateway, 2);
  const books = range(2500).map((n) => `book-${n}`);
  gateway.rig.write(
    books.flatMap((book) => [commandPart(1, { type: "createBook", book, settings: {} }), recordsTo(1, book)]),
  );
  await gateway.round();
  gateway.command(1, { type: "updateTenant", changes: { retention: { bytes: 0 } } });
  gateway.command(2, { type: "updateTenant", changes: { retention: { bytes: 0 } } });
  await gateway.round();
  expect([gateway.held(1, books.at(-1)), gateway.held(2, "inherits")]).toEqual([1, 0]);
  await gateway.restart();
  await gateway.round();
  expect(books.filter((book) => gateway.held(1, book) > 0)).toEqual([]);
});

test("a purge while a book is being measured costs it no record that fits", async () => {
  const gateway = new Gateway();
  const { rig, scene } = gateway;
  const append = (frames) => rig.write(range(frames).map(() => recordsTo(1, "book", 5000)));
  gateway.command(1, { type: "openTenant", name: "acme", settings: {} });
  gateway.command(1, { type: "createBook", book: "book", settings: { retention: { bytes: 15_000 * RECORD_BYTES } } });
  append(1);
  await gateway.round();
  gateway.command(1, { type: "trim", book: "book", through: rig.index.position });
  append(4);
  vi.spyOn(scene.tasks, "yieldToIo").mockImplementationOnce(() => purge(scene));
  await gateway.round();
  expect([rig.index.postings.rewrites, gateway.held(1, "book")]).toEqual([1, 15_000]);
});

test("a token is removed only once the log's clock and the gateway's both say that it has expired", async () => {
  const gateway = new Gateway();
  gateway.command(1, { type: "openTenant", name: "acme", settings: {} });
  gateway.command(1, tokenOf("token", gateway.rig.time + DAY_MS));
  const tokens = () => usageOf(gateway.rig.index.catalog, 1).tokens;
  gateway.wallOffsetMs = 2 * DAY_MS;
  await gateway.round();
  gateway.wallOffsetMs = 0;
  await gateway.round(400 * DAY_MS);
  expect(tokens(), "while the leap is doubted").toBe(1);
  gateway.wallOffsetMs = -400 * DAY_MS;
  gateway.command(0, { type: "confirmClock", ignore: true });
  await gateway.round();
  expect(tokens()).toBe(1);
  await gateway.round(DAY_MS);
  expect(tokens()).toBe(0);
});

const tenant = fc.constantFrom(1, 2);
const book = fc.constantFrom("a", "b", "a/$hidden");
const retention = fc.option(
  fc.record({ seconds: fc.constantFrom(0, 5, 60), bytes: fc.constantFrom(0, 5, 20) }, { requiredKeys: [] }),
  { freq: 4 },
);
const steps = fc.oneof(
  { weight: 8, arbitrary: fc.tuple(fc.constant("append"), tenant, book, fc.integer({ min: 1, max: 6 })) },
  { weight: 6, arbitrary: fc.tuple(fc.constant("round"), fc.constantFrom(1000, 5000, 60_000), fc.boolean()) },
  { weight: 2, arbitrary: fc.tuple(fc.constant("retain"), tenant, book, retention) },
  fc.tuple(fc.constant("default"), tenant, retention),
  fc.tuple(fc.constantFrom("trim", "recreate"), tenant, book),
  fc.tuple(fc.constant("restart"), fc.nat(3)),
  fc.tuple(fc.constant("purge")),
);

test("after each round of the janitor, books hold what a sweep of them all would leave", async () => {
  let trimmed = 0;
  const property = fc.asyncProperty(fc.array(steps, { minLength: 40, maxLength: 60 }), async (script) => {
    const gateway = new Gateway({ ...TINY, rows: 8, postings: 40, streams: 40, steps: 8 });
    const model = new Map([1, 2].map((id) => [id, { retention: null, books: new Map() }]));
    const create = (id, name) => {
      gateway.command(id, { type: "createBook", book: name, settings: {} });
      model.get(id).books.set(name, { retention: null, times: [] });
    };
    const sweep = (id, name, each) => {
      const { seconds = Infinity, bytes = Infinity } =
        each.retention ?? (name.includes("/$") ? null : model.get(id).retention) ?? {};
      const keeps = (time, at) =>
        time >= gateway.rig.time - 1000 * seconds && RECORD_BYTES * (each.times.length - at) <= bytes;
      const kept = each.times.filter(keeps);
      trimmed += each.times.length - kept.length;
      each.times = kept;
    };
    const actions = {
      append(id, name, count) {
        gateway.rig.write([recordsTo(id, name, count)]);
        for (const _ of range(count)) model.get(id).books.get(name).times.push(gateway.rig.time);
      },
      retain(id, name, given) {
        gateway.command(id, { type: "updateBook", book: name, changes: { retention: given } });
        model.get(id).books.get(name).retention = given;
      },
      default(id, given) {
        gateway.command(id, { type: "updateTenant", changes: { retention: given } });
        model.get(id).retention = given;
      },
      trim(id, name) {
        gateway.command(id, { type: "trim", book: name, through: gateway.rig.index.position });
        model.get(id).books.get(name).times = [];
      },
      recreate(id, name) {
        gateway.command(id, { type: "deleteBook", book: name });
        for (const each of name === "a" ? ["a", "a/$hidden"] : [name]) create(id, each);
      },
      restart: (writes) => gateway.restart(writes),
      purge: () => gateway.purge(),
      async round(ms, isJanitor) {
        gateway.isJanitor = isJanitor;
        await gateway.round(ms);
        for (const [id, { books }] of model) {
          for (const [name, each] of books) {
            if (isJanitor) sweep(id, name, each);
            expect(gateway.held(id, name), `${name} of ${id}`).toBe(each.times.length);
          }
        }
      },
    };
    for (const id of model.keys()) {
      gateway.command(id, { type: "openTenant", name: `${id}`, settings: {} });
      for (const name of ["a", "b", "a/$hidden"]) create(id, name);
    }
    actions.default(1, { seconds: 5 });
    for (const [action, ...values] of [...script, ["round", 1000, true]]) await actions[action](...values);
    await gateway.rig.close();
  });
  await fc.assert(property, { seed: 20_200_225, numRuns: 12 });
  expect(trimmed).toBeGreaterThan(100);
});

test("a janitor looks at a stream once, and again when it may have expired, through a restart", async () => {
  const gateway = new Gateway(FLUSH_LIMITS, StreamExpiry);
  const { rig } = gateway;
  const marks = (tenant, ...each) => {
    const records = each.map(([tags, value]) => {
      return { book: "s/$stream", tags, data: JSON.stringify({ format: 1, count: 1, atMs: rig.time, value }) };
    });
    return partOf({ tenant, appends: [{ records }] });
  };
  const ttlOf = (tenant) => (tenant <= 3 ? 3600 : tenant % 2 === 0 ? 86_400 : undefined);
  const partsOf = (tenant, ttlSeconds = ttlOf(tenant)) => [
    commandPart(tenant, { type: "openTenant", name: `${tenant}`, settings: {} }),
    ...["s", "s/$stream"].map((book) => commandPart(tenant, { type: "createBook", book, settings: {} })),
    marks(tenant, [["stream", ...(ttlSeconds ? ["stream:expires"] : [])], { contentType: "a/b", ttlSeconds }]),
  ];
  const left = () => range(1000).filter((n) => rig.index.catalog.book(n + 1, "s")).length;
  const rows = () =>
    ["expiryChecks", "expiryChecksByTime"].map((table) => [...rig.index.catalog[table].slices(Infinity)].flat().length);
  rig.write(range(1000).flatMap((n) => partsOf(n + 1)));
  await gateway.round();
  await gateway.round();
  expect(rows()).toEqual([502, 502]);
  await gateway.restart();

  const loads = vi.spyOn(rig.bodies, "load").mock.calls;
  await gateway.round(HOUR_MS / 2);
  rig.write([marks(2, [["used"], {}])]);
  await gateway.round();
  expect(loads).toHaveLength(0);
  await gateway.round(0.6 * HOUR_MS);
  expect([loads.length, left(), rig.index.catalog.book(2, "s")?.name]).toEqual([3, 998, "s"]);
  gateway.isJanitor = false;
  await gateway.round(HOUR_MS);
  expect(left()).toBe(998);
  gateway.isJanitor = true;
  await gateway.round();
  expect([loads.length, left()]).toEqual([4, 997]);

  gateway.command(4, { type: "deleteBook", book: "s" });
  gateway.command(6, { type: "closeTenant" });
  await gateway.purge();
  expect(rows()).toEqual([497, 497]);
});
