import type { Random } from "../../../testbed/random.ts";
import { ErasedRecords } from "../checkers/erasures.ts";
import type { AppendCall, ErasureCall } from "../checkers/history.ts";
import type { AppendSpec, Client } from "./client.ts";
import { DeadlineMonitor } from "./erasure-deadline.ts";
import type { TenantSet } from "./tenant-set.ts";
import { BOOKS, Tenant } from "./tenant.ts";
import { drawRecords, drawStream, TAGS } from "./workload.ts";
import type { World } from "./world.ts";

const RETRY_MS = 30;
const REMOVE_EVERY_MS = 500;

/** Erases and deletes beside the usual work, and tells the monitor what must then leave the disks. */
export class ErasureWorkload {
  private readonly world: World;
  private readonly random: Random;
  private readonly monitor: DeadlineMonitor;
  private names = 0;
  private unfinished = 0;

  constructor(world: World, tenantSet: TenantSet, durationMs: number) {
    const { random, clock } = (this.world = world);
    this.random = random;
    this.monitor = new DeadlineMonitor(world);
    const scripts = [
      () => this.eraseSome(tenantSet.pickClient()),
      () => this.erasePerson(tenantSet.pickClient()),
      () => this.deleteBookOrTenant(),
    ];
    for (this.unfinished = 0; this.unfinished < 6; this.unfinished++)
      clock.after(random.between(0, durationMs), random.pick(scripts));
  }

  /** A server that is down holds up every erasure, so the operator removes those that will never be back. */
  async settle() {
    const { world } = this;
    await world.until("every erasure is answered", () => this.unfinished === 0);
    await world.settle(() => world.missingCopy());
    // A heartbeat that the bus has delayed may bring a removed server back, so this goes on until the end.
    const remove = (server: string) =>
      world.admin.call("server.remove", { server }, () => {
        if (!this.monitor.isSettled) world.clock.after(REMOVE_EVERY_MS, () => remove(server));
      });
    for (const { name, isLostForGood } of world.machines) if (isLostForGood) remove(name);
    await world.until("erasure is complete", () => this.monitor.isSettled);
  }

  /** Erases records of the usual work, whose tags and keys stay in use. */
  private eraseSome(client: Client) {
    const { random } = this;
    const book = random.pick(BOOKS);
    const scope = random.chance(0.5) ? { book } : {};
    const seqs = Array.from({ length: 8 }, () => random.integer(1, client.position + 3));
    const selectors = [
      { ...scope, tag: random.pick(TAGS) },
      { ...scope, key: `k${random.integer(0, 3)}` },
      { book, seqs },
    ];
    this.erase(client, random.pick(selectors), []);
  }

  /** Puts a new tag in records, a refusal, a condition and a floor, and erases it. Nothing names it afterwards. */
  private erasePerson(client: Client) {
    const { random } = this;
    const { name: tag, text } = this.newName("person");
    const records = drawRecords(random).map((record) => ({ ...record, tags: [random.pick(TAGS), tag] }));
    const { book } = records[0]!;
    const conditional = [0, Number.MAX_SAFE_INTEGER]
      .filter(() => random.chance(0.4))
      .map((after) => ({ records: drawRecords(random), unless: [{ book, tag, after }] }));
    this.appendInTurn(client, [{ records }, ...conditional], (isSettled) => {
      const erase = () => this.erase(client, { tag }, isSettled ? [text] : []);
      if (random.chance(0.3)) client.trimTag(book, tag, erase);
      else erase();
    });
  }

  /** In a tenant of its own, since the checkers of histories know of no book that is deleted. */
  private deleteBookOrTenant() {
    const { world, random } = this;
    const { name: book, text } = this.newName("book");
    const tenant = `leaver${this.names}`;
    const client = new Tenant(world, { number: 0, name: tenant, settings: {} }).addClient("client", {
      retryMs: 30_000,
    });
    const remove = (isSettled: boolean) => {
      const data = JSON.stringify(client.tenant.history.appends[0]!.records[0]!.value);
      const done = (isLast = true) => this.finish(isSettled && isLast ? [text, data] : []);
      if (random.chance(0.5)) client.tenant.delete(() => done());
      else world.admin.retry("book.delete", { tenant, book }, (_, isLast) => done(isLast), "not_found");
    };
    const append = (_: unknown, isMadeOnce: boolean) =>
      this.appendInTurn(client, [{ records: [{ book, tags: TAGS }] }], (isSettled) => remove(isSettled && isMadeOnce));
    world.admin.retry("tenant.create", { tenant }, () => world.admin.retry("book.create", { tenant, book }, append));
  }

  /** Appends one after the other. `done` is told whether none of them can still land. */
  private appendInTurn(client: Client, [spec, ...rest]: AppendSpec[], done: (isSettled: boolean) => void) {
    if (spec === undefined) return done(true);
    const call: AppendCall = client.append(spec, () =>
      call.outcome === "outcome_unknown" ? done(false) : this.appendInTurn(client, rest, done),
    );
  }

  /** Tries until it is acknowledged or the tenant is deleted. Then another client reads, and appends on a condition. */
  private erase(client: Client, selector: Omit<ErasureCall, "startedMs">, names: string[]) {
    const { world, random } = this;
    const { history, clients } = client.tenant;
    client.erase(selector, ({ erased }) => {
      if (erased === undefined && history.deletion !== undefined) return this.finish([]);
      if (erased === undefined) return world.clock.after(RETRY_MS, () => this.erase(client, selector, names));
      const gone = erasedIn(client.tenant);
      this.finish([...names, ...gone.map(({ value }) => JSON.stringify(value))]);
      const { book, tags } = gone.length > 0 ? random.pick(gone) : { ...drawStream(client, random), tags: TAGS };
      const stream = { book, tag: random.pick([undefined, ...TAGS.filter((tag) => tags.includes(tag))]), after: 0 };
      world.clock.after(0.01, () => {
        random.pick(clients).read({ ...stream, limit: 100 });
        random.pick(clients).append({ records: [{ book }], unless: [stream] });
      });
    });
  }

  private finish(texts: string[]) {
    this.monitor.expectGone(texts);
    this.unfinished--;
  }

  /** An index leaves out the start that a key shares with the one before, so the search is for the rest of the name. */
  private newName(kind: string) {
    const text = `-${kind}${++this.names}-secret`;
    return { name: this.names + text, text };
  }
}

/** The tenant's records that are known to be erased by now. */
function erasedIn({ history }: Tenant) {
  const erased = new ErasedRecords(history);
  return history.appends.flatMap(({ records, outcome }) =>
    records.filter(({ value }, at) => erased.surely({ value, seq: Number(outcome) + at }, { startedMs: Infinity })),
  );
}
