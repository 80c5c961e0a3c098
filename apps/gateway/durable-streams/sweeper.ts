import { setTimeout as sleep } from "node:timers/promises";
import { hasCode } from "../../../packages/sdk/bookkeeping/backoff.ts";
import type { Client } from "../../../packages/sdk/index.ts";
import { EXPIRING_TAG, STREAM_STATE_SUFFIX } from "../../../packages/wire/names.ts";
import type { Settings } from "./requests.ts";
import { expiryOf, type Mark, type Stream } from "./stream.ts";

/** A sweep rests this many times as long as it took, so that very many streams cost little. */
const REST_FACTOR = 20;

export interface SweeperOptions {
  client: Client;
  streamOf(tenant: string, path: string): Stream;
  sweepMs: number;
  signal: AbortSignal;
  report(error: unknown): void;
}

/** Deletes expired streams that nobody asks for, until the signal aborts. */
export class Sweeper {
  readonly ended: Promise<void>;
  private readonly options: SweeperOptions;
  /** The tenants that may have streams which expire. */
  private readonly watched: Set<string> = new Set();

  constructor(options: SweeperOptions) {
    this.options = options;
    this.ended = this.run();
  }

  /** Has the tenant swept from now on, until it has no stream that can expire. */
  watch(tenant: string): void {
    this.watched.add(tenant);
  }

  private async run(): Promise<void> {
    const { signal, sweepMs } = this.options;
    for (let restMs = sweepMs; await sleep(restMs, true, { signal, ref: false }).catch(() => false);) {
      const startMs = performance.now();
      for (const tenant of Array.from(this.watched)) {
        this.watched.delete(tenant);
        const isLeft = await this.sweep(tenant).catch((error: unknown) => {
          if (!signal.aborted) this.options.report(error);
          return !hasCode(error, "not_found");
        });
        if (isLeft) this.watched.add(tenant);
      }
      restMs = Math.max(sweepMs, REST_FACTOR * (performance.now() - startMs));
    }
  }

  /** Says whether it met any stream that can expire. */
  private async sweep(tenant: string): Promise<boolean> {
    const { client, signal } = this.options;
    let hasAny = false;
    for await (const { book, data } of client.tenant(tenant).read({ tag: EXPIRING_TAG, hidden: true, signal })) {
      const { value: settings, atMs = Infinity } = (data ?? {}) as Partial<Mark<Settings>>;
      if (!book.endsWith(STREAM_STATE_SUFFIX) || !settings) continue;
      hasAny = true;
      if (Date.now() < expiryOf({ settings, usedAtMs: atMs })) continue;
      const stream = this.options.streamOf(tenant, book.slice(0, -STREAM_STATE_SUFFIX.length));
      // One whose state cannot be read must not shield those after it.
      const state = await stream.find().catch((error: unknown) => {
        if (!hasCode(error, "invalid")) throw error;
      });
      if (state && Date.now() >= expiryOf(state)) await stream.expire(state);
    }
    return hasAny;
  }
}
