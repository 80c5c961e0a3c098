/** Reads across tenants and the feed of changes, against a model that is one list of records. */
import { expect, test, vi } from "vitest";
import { LOG_READERS } from "../../packages/vlog/index/catalog.ts";
import { commandPart, importPart } from "../../packages/vlog/index/frame-header.ts";
import { findChanges } from "../../packages/vlog/read/changes.ts";
import { LogWindow } from "../../packages/vlog/read/log-window.ts";
import { textOf } from "../../packages/wire/bytes.ts";
import { type Page, PageReader } from "../../packages/wire/page.ts";
import { partitionOf } from "../../packages/wire/partition.ts";
import { Random } from "../../testbed/random.ts";
import { range } from "../client/records.ts";
import { partOf, recordsOf } from "./pair.ts";
import { Rig } from "./rig.ts";

const BOOKS = ["a", "ab", "é", "a/$group/x"];
const TAGS = ["t", "u", "ü"];
const LIMITS = { postings: 600, streams: 600, rows: 600, steps: 150, ageMs: Infinity };

/** A log that is written at random. `records` has those that are alive, in the log's order. */
class World {
  readonly rig = new Rig(LIMITS, 100_000);
  readonly random: Random;
  records = [];
  /** Also those that were trimmed, but not those of deleted books and tenants. */
  appended = [];
  tenants = [];
  private lastId = 0;

  constructor(seed: number) {
    this.random = new Random(seed);
  }

  get position() {
    return this.rig.index.position;
  }

  maybe(probability: number, make) {
    return this.random.chance(probability) ? make() : undefined;
  }

  command({ id }, command) {
    this.rig.write([commandPart(id, command)]);
  }

  open(through?: number) {
    const id = ++this.lastId;
    const tenant = { id, name: this.random.pick(["x", "xy", "z"]) + id, importEnd: 0, through };
    this.command(tenant, { type: "openTenant", name: tenant.name, settings: {} });
    if (through !== undefined) this.command(tenant, { type: "beginImport", through });
    for (const book of BOOKS) this.command(tenant, { type: "createBook", book, settings: {} });
    return tenant;
  }

  /** A frame of records, with the seqs that they get if it is the next in the log after `skipped` slots. */
  frame(tenant, count: number, skipped = 0) {
    const { random } = this;
    const usual = random.pick(BOOKS);
    const records = range(count).map((at) => {
      const [seq, tags] = [this.position + skipped + 1 + at, TAGS.filter(() => random.chance(0.3))];
      const labels = { tags, key: this.maybe(0.6, () => `k${random.integer(0, 9)}`) };
      const book = random.chance(0.9) ? usual : random.pick(BOOKS);
      return { tenant, seq, own: seq, time: this.rig.time, book, ...labels, liveTags: tags, data: `${seq}` };
    });
    this.records.push(...records);
    this.appended.push(...records.map((record) => ({ ...record })));
    return { records, part: partOf({ tenant: tenant.id, appends: [{ records }] }) };
  }

  append(most: number) {
    const parts = [];
    for (let left = this.random.integer(1, 4), slots = 0; left > 0; left--) {
      parts.push(this.frame(this.random.pick(this.tenants), this.random.integer(1, most), slots).part);
      slots += parts.at(-1).slots;
    }
    this.rig.write(parts, this.random.integer(1, 2));
  }

  /** Its old seqs are ones that other tenants have too, and their appends come between its frames. */
  importTenant() {
    const tenant = this.open(this.position);
    for (let seq = 0; seq + 12 < tenant.through && this.random.chance(0.8); this.append(2)) {
      const { records, part } = this.frame(tenant, this.random.integer(1, 4));
      for (const record of records) record.own = seq += this.random.integer(1, 3);
      const seqs = records.map(({ own }) => own);
      this.rig.write([importPart(part, { seqs, times: seqs })]);
    }
    this.command(tenant, { type: "endImport" });
    this.tenants.push(Object.assign(tenant, { importEnd: this.position }));
  }

  trim() {
    const { random } = this;
    const [tenant, book, tag] = [
      random.pick(this.tenants),
      random.pick(BOOKS),
      this.maybe(0.5, () => random.pick(TAGS)),
    ];
    const through = random.integer(0, this.position);
    this.command(tenant, { type: "trim", book, tag, through });
    this.records = this.records.filter((record) => {
      if (record.tenant !== tenant || record.book !== book || record.own > through) return true;
      record.liveTags = record.liveTags.filter((each) => each !== tag);
      return tag !== undefined && (record.tags.length === 0 || record.liveTags.length > 0);
    });
  }

  async step() {
    const { random } = this;
    const weights = {
      append: 60,
      burst: 3,
      many: 1,
      trim: 10,
      open: 4,
      close: 2,
      book: 2,
      import: 2,
      wait: 5,
      restart: 1,
    };
    const kind = this.tenants.length < 3 ? "open" : random.weighted(weights);
    const tenant = random.pick(this.tenants);
    if (kind === "open") this.tenants.push(this.open());
    else if (kind === "append" || kind === "burst") this.append(kind === "burst" ? 300 : 3);
    else if (kind === "many") for (let left = 300; left > 0; left--) this.append(1);
    else if (kind === "trim") this.trim();
    else if (kind === "import") this.importTenant();
    else if (kind === "wait") this.rig.wait(5);
    else if (kind === "restart") await this.rig.restart();
    else if (kind === "close") {
      this.command(tenant, { type: "closeTenant" });
      this.tenants = this.tenants.filter((each) => each !== tenant);
      this.records = this.records.filter((record) => record.tenant !== tenant);
      this.appended = this.appended.filter((record) => record.tenant !== tenant);
    } else {
      this.command(tenant, { type: "deleteBook", book: "ab" });
      this.command(tenant, { type: "createBook", book: "ab", settings: {} });
      this.records = this.records.filter((record) => record.tenant !== tenant || record.book !== "ab");
      this.appended = this.appended.filter((record) => record.tenant !== tenant || record.book !== "ab");
    }
  }

  stream() {
    const book = this.maybe(0.5, () => this.random.pick(BOOKS));
    const bookPrefix = book ? undefined : this.maybe(0.3, () => this.random.pick(["a", "ab"]));
    return { book, bookPrefix, tags: this.maybe(0.4, () => [this.random.pick(TAGS), this.random.pick(TAGS)]) };
  }

  spot() {
    return this.random.integer(0, this.position);
  }
}

function isInStream({ book, liveTags }, stream) {
  const isShown = book.startsWith(stream.bookPrefix ?? "") && (stream.hidden || !book.includes("/$"));
  return (stream.book ? book === stream.book : isShown) && (stream.tags?.some((tag) => liveTags.includes(tag)) ?? true);
}

const partitionOfTenant = ({ name }, of: number) => partitionOf({ key: name, seq: 0 }, of);

async function checkRead(world: World) {
  const { random, rig } = world;
  const tenantPrefix = random.pick(["", "", "x", "xy"]);
  const backward = random.chance(0.3);
  const filter = {
    ...world.stream(),
    hidden: random.chance(0.3),
    after: world.maybe(0.5, () => world.spot()),
    before: world.maybe(0.3, () => world.spot()),
    since: world.maybe(0.2, () => rig.time - random.integer(0, 20)),
  };
  const { after = 0, before = Infinity, since = 0 } = filter;
  const matches = world.records.filter(
    (each) =>
      isInStream(each, filter) &&
      each.tenant.name.startsWith(tenantPrefix) &&
      each.seq > after &&
      each.seq < before &&
      each.time >= since,
  );
  const [of, by] = [random.pick([1, 2, 5]), random.pick(["key", "tenant"] as const)];
  for (const index of range(of)) {
    const expected = matches
      .filter((each) => (by === "key" ? partitionOf(each, of) : partitionOfTenant(each.tenant, of)) === index)
      .map(({ seq, own, time, tenant, book }) => [seq, own, time, tenant.name, book, seq].join());
    const fewest = Math.ceil(expected.length / 8);
    const query = {
      ...filter,
      tenant: LOG_READERS,
      across: { tenantPrefix },
      direction: backward ? ("backward" as const) : undefined,
      partition: of === 1 ? undefined : { index, of, by },
      limit: random.pick([fewest + 1, 10_000]),
      maxBytes: world.maybe(0.3, () => 10 * fewest),
    };
    const found = [];
    for (let more = true; more;) {
      const page = (await rig.read(query, random.chance(0.5))) as Page;
      for (const reader = new PageReader(page); reader.next();) {
        const { seq, imported, time, tenant, book, record } = reader;
        found.push([seq, imported?.seq ?? seq, time, tenant, book, textOf(record.data())].join());
      }
      expect(page.count).toBeLessThanOrEqual(query.limit);
      ({ more } = page);
      expect(more, JSON.stringify(query)).toBe(found.length < expected.length);
      query[backward ? "before" : "after"] = page.cursor;
    }
    expect(found, JSON.stringify(query)).toEqual(backward ? expected.reverse() : expected);
  }
  return matches.length;
}

function changesOf({ index }: Rig, query, most?: number) {
  const work = findChanges({ index, head: index.state }, query, most);
  for (let step = work.next(); ; step = work.next()) if (step.done) return step.value;
}

function checkFeed(world: World) {
  const { random } = world;
  const streams = range(random.integer(1, 3)).map(() => world.stream());
  const [tenantPrefix, most] = [random.pick(["", "x"]), random.pick([1, 2, 1000])];
  const partition = world.maybe(0.3, () => ({ index: [0, 2], of: 3 }));
  const isWanted = (tenant) =>
    tenant.name.startsWith(tenantPrefix) && (!partition || partitionOfTenant(tenant, 3) !== 1);
  const matches = world.appended.filter(
    (each) => isWanted(each.tenant) && streams.some((stream) => isInStream(each, stream)),
  );
  for (let after = random.chance(0.3) ? 0 : world.spot(), pages = 0, more = true; more && pages < 6; pages++) {
    const page = changesOf(world.rig, { after, streams, tenantPrefix, partition }, most);
    const lasts = new Map<string, number>();
    for (const { tenant, seq } of matches) {
      const at = Math.max(seq, tenant.importEnd);
      if (at > after && at <= page.cursor) lasts.set(tenant.name, at);
    }
    const listed = new Map(page.tenants.map(({ name, seq }) => [name, seq]));
    expect(listed.size).toBe(page.tenants.length);
    expect(listed.size).toBeLessThanOrEqual(most);
    expect(listed).toEqual(lasts);
    ({ cursor: after, more } = page);
    expect(more).toBe(after < world.position);
  }
}

test.each(range(4))(
  "any filter and partitioning gives the order, and the feed misses nobody: seed %i",
  async (seed) => {
    const world = new World(seed);
    let matched = 0;
    for (let step = 1; step <= 120; step++) {
      await world.step();
      if (step % 4 === 0) checkFeed(world);
      if (step % 8 === 0) matched += await checkRead(world);
    }
    expect(matched).toBeGreaterThan(0);
  },
);

test("a far cursor looks at each tenant and not at each batch, and a near one the other way round", async () => {
  const world = new World(1);
  world.tenants = range(40).map(() => world.open());
  for (let left = 3000; left > 0; left--) world.append(1);
  const { places, catalog } = world.rig.index;
  const [walked, lookedUp] = [vi.spyOn(places, "from"), vi.spyOn(catalog, "book")];
  const query = { streams: [{ book: "a" }], tenantPrefix: "" };
  expect(changesOf(world.rig, { after: 0, ...query }).tenants).toHaveLength(40);
  expect(walked.mock.calls.length).toBeLessThan(1500);
  lookedUp.mockClear();
  changesOf(world.rig, { after: world.position - 1, ...query });
  expect(lookedUp.mock.calls.length).toBeLessThanOrEqual(8);
});

test("the feed finds a tenant whose batches have lost their places", () => {
  const world = new World(1);
  world.tenants = [world.open()];
  const after = world.position;
  world.append(1);
  const { places } = world.rig.index;
  const [kept, from] = [world.position + 1, places.from.bind(places)];
  world.open();
  vi.spyOn(places, "from").mockImplementation((seq) => from(Math.max(seq, kept)));
  const { tenants } = changesOf(world.rig, { after, streams: [{}, { book: BOOKS[3] }], tenantPrefix: "" });
  expect(tenants).toMatchObject([{ name: world.tenants[0].name }]);
});

test.each(["forward", "backward"] as const)(
  "a %s read narrows its window where matches turn dense",
  async (direction) => {
    const world = new World(2);
    const [others, wanted] = [[world.open()], range(30).map(() => world.open())];
    for (const tenants of [others, wanted, others]) {
      world.tenants = tenants;
      for (let left = 100; left > 0; left--) world.append(tenants === others ? 12 : 3);
    }
    world.command(others[0], { type: "closeTenant" });
    const narrowed = vi.spyOn(LogWindow.prototype, "narrow");
    const expected = world.records.filter(({ tenant }) => tenant !== others[0]).map(({ seq }) => seq);
    const query = { tenant: LOG_READERS, across: {}, hidden: true, direction, limit: 20 };
    const page = (await world.rig.read(query)) as Page;
    expect(narrowed).toHaveBeenCalled();
    narrowed.mockRestore();
    expect(recordsOf(page).map(({ seq }) => seq)).toEqual((page.backward ? expected.reverse() : expected).slice(0, 20));
  },
);

test("a narrowed window ends at the first match that it gave up", () => {
  const window = new LogWindow(0, 100, false);
  for (const orders of [
    [1, 7, 9],
    [3, 5],
  ])
    window.add(orders.map((order) => ({ order, size: 1 })));
  Array.from(window.narrow(3));
  expect([window.before, ...range(4).map(() => window.take()?.order)]).toEqual([7, 1, 3, 5, undefined]);
});
