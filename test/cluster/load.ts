import { expect, onTestFailed } from "vitest";
import { defer } from "../../testbed/cleanup.ts";
import { type Cluster, type ClusterOptions, startCluster } from "../../testbed/cluster.ts";
import { LISTENING } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { collect } from "../client/records.ts";

const TENANT = "acme";
const TURN_MS = 25;
const MAX_UNANSWERED = 2000;
/** Each client has these writers. The book `keyed` is placed by key, which spreads them over the shards. */
const STREAMS = [{ book: "anywhere" }, { book: "keyed", key: "a" }, { book: "keyed", key: "b" }];

export const STEADY_RECORDS_PER_SECOND = 240;

/** A cluster whose processes' logs are shown if the test fails. */
export async function watchedCluster(options: ClusterOptions) {
  const cluster = await startCluster(options);
  onTestFailed(() => console.error(cluster.output()));
  return cluster;
}

export async function loadedCluster(options: ClusterOptions) {
  const cluster = await watchedCluster(options);
  return { cluster, load: await Load.start(cluster) };
}

/** Two SDK clients that prefer different gateways and append at a set rate, and a third that subscribes. */
export class Load {
  recordsPerSecond = STEADY_RECORDS_PER_SECOND;
  acknowledged = 0;
  private readonly writers = [];
  private readonly errors = [];
  private readonly seen = [];
  private started = 0;
  private timer;
  private subscription;

  private constructor(private readonly cluster: Cluster) {}

  static async start(cluster: Cluster) {
    const load = new Load(cluster);
    const tenant = (await cluster.connect()).tenant(TENANT);
    await tenant.create();
    await tenant.book("anywhere").create();
    await tenant.book("keyed").create({ placement: { by: "key" } });
    load.subscription = tenant.observe({}).subscribe({
      next: ({ seq, data }) => load.seen.push({ seq, data }),
      error: (error) => load.errors.push(error),
    });
    for (const url of [cluster.urls, cluster.urls.toReversed()]) load.addWriters(await cluster.connect({ url }));
    load.run();
    await load.progress();
    return load;
  }

  /** Waits until `records` more have been started and acknowledged, shared among all the writers. */
  async progress(records = 30) {
    const marks = this.writers.map(({ seqs }) => seqs.length + Math.ceil(records / this.writers.length));
    await this.until("every writer to get on", () => this.writers.every(({ seqs }, index) => seqs[marks[index]]));
  }

  /** Lets the open appends finish. None may have failed, and the subscriber and every gateway must show just those. */
  async finishAndVerify() {
    await this.progress();
    clearInterval(this.timer);
    await this.until("the last answers", () => this.acknowledged === this.started);
    for (const { seqs } of this.writers) expect(seqs).toEqual(seqs.toSorted((a, b) => a - b));
    await this.until("the subscriber", () => this.seen.at(-1)?.seq >= this.records().at(-1).seq);
    this.subscription.unsubscribe();
    expect(this.seen).toEqual(this.records());
    for (const gateway of this.cluster.all("gateway")) if (gateway.isUp) await this.verifyThrough(gateway);
  }

  /** Kills these storage servers. A new gateway, which has no index and no cache, must still read everything. */
  async verifyWithout(servers) {
    await Promise.all(servers.map((server) => server.kill()));
    await this.verifyThrough(await this.cluster.add("gateway"));
  }

  async verifyThrough(gateway) {
    // It need not be ready: reading takes fewer servers than appending.
    await Promise.all([gateway.child.printed(LISTENING), gateway.child.printed(/"msg":"started"/)]);
    const client = await this.cluster.connect({ url: gateway.url });
    const stored = await collect(client.tenant(TENANT).read());
    expect(stored.map(({ seq, data }) => ({ seq, data }))).toEqual(this.records());
  }

  private records() {
    const records = this.writers.flatMap(({ name, seqs }) => seqs.map((seq, call) => ({ seq, data: [name, call] })));
    return records.sort((a, b) => a.seq - b.seq);
  }

  private addWriters(client) {
    for (const { book, key } of STREAMS) {
      const name = this.writers.length;
      this.writers.push({ name, book: client.tenant(TENANT).book(book), key: key && `${key}${name}`, seqs: [] });
    }
  }

  private run() {
    let [due, lastMs] = [0, performance.now()];
    this.timer = setInterval(() => {
      const nowMs = performance.now();
      due += ((nowMs - lastMs) * this.recordsPerSecond) / 1000;
      lastMs = nowMs;
      for (; due >= 1; due--) if (this.started - this.acknowledged < MAX_UNANSWERED) this.append();
    }, TURN_MS);
    defer(() => clearInterval(this.timer));
  }

  private append() {
    const { name, book, key, seqs } = this.writers[this.started++ % this.writers.length];
    const call = seqs.push(undefined) - 1;
    book.append({ data: [name, call], key }).then(
      ({ last }) => {
        seqs[call] = last;
        this.acknowledged++;
      },
      (error) => this.errors.push(error),
    );
  }

  private until(what, holds) {
    const probe = () => {
      if (this.errors.length > 0) throw this.errors[0];
      return holds();
    };
    // The load costs more than these probes, so the wait should end as soon as it can.
    return until(what, probe, undefined, 10);
  }
}
