import { sessionOf } from "../../../packages/sdk/client.ts";
import { type Client, WeftlogError } from "../../../packages/sdk/index.ts";
import { LEAP_MS } from "../../../packages/vlog/index/log-index.ts";
import { FrameBuilder } from "../../../packages/wire/frame.ts";
import { within } from "../../../packages/wire/within.ts";
import { RETRY_MS, withPatience } from "../http/as-caller.ts";
import type { Context } from "../http/caller.ts";
import { localClient } from "../local-client.ts";
import { Lines } from "./lines.ts";
import { isOutdated, type State, Stream, type StreamOptions, type Writer } from "./stream.ts";
import { Sweeper } from "./sweeper.ts";

/** The longest that a read waits for its renewal, which a quota may hold for longer. */
const RENEWAL_WAIT_MS = 1000;

/**
 * Writes streams on the gateway's own authority: a reader's token cannot renew one, nor a writer's read its marks. The
 * routes check the caller's rights first. Its one client is also one producer in the index, however many requests there are.
 */
export class Keeper {
  readonly sweeper: Sweeper;
  private readonly client: Client;
  private readonly context: Context;
  private readonly renewals: Lines = new Lines();
  private readonly ending: AbortController = new AbortController();

  private constructor(client: Client, context: Context, sweepMs: number) {
    const { signal } = this.ending;
    const streamOf = (tenant: string, path: string): Stream => this.stream(tenant, path, { signal });
    this.client = client;
    this.context = context;
    this.sweeper = new Sweeper({ client, streamOf, sweepMs, signal, report: (error) => context.report(error) });
  }

  static async start(context: Context, sweepMs: number): Promise<Keeper> {
    const { service } = context;
    // With no patience, an append that is over its tenant's rate is refused, as over HTTP it should be.
    const client = await localClient(withPatience(service, undefined), service.ownToken, { retryMs: RETRY_MS });
    return new Keeper(client, context, sweepMs);
  }

  /** Only for a tenant that the caller was let into. */
  stream(tenant: string, path: string, options: StreamOptions): Stream {
    return new Stream(this.client.tenant(tenant), path, { ...options, checkClock: () => this.checkClock(tenant) });
  }

  positionOf(tenant: string): number {
    return sessionOf(this.client).positions.highest(tenant);
  }

  /** A read is served even if its renewal cannot be written. Readers who come together share one. */
  async renew(tenant: string, path: string, state: State): Promise<void> {
    const stream = this.stream(tenant, path, { write: this.patientWriter(tenant) });
    const renew = (): Promise<unknown> =>
      stream.change(state, { marks: { used: {} } }).catch((error) => isOutdated(error) || this.context.report(error));
    await within(RENEWAL_WAIT_MS, this.renewals.share(JSON.stringify([tenant, path]), renew));
  }

  async close(): Promise<void> {
    this.ending.abort();
    await this.sweeper.ended;
    await this.client.close();
  }

  /** A lost renewal would lose the stream. So it waits out the tenant's rate, and needs no producer, which has a quota. */
  private patientWriter(tenant: string): Writer {
    const { service } = this.context;
    return async (records, unless) => {
      const builder = new FrameBuilder();
      builder.begin(records.length, unless);
      for (const record of records) builder.record(record.book, record, JSON.stringify(record.data), false);
      const request = { tenant, frame: builder.finish() };
      const { first, refusals } = await service.append(service.ownToken, request, this.ending.signal);
      if (refusals[0] !== undefined) throw WeftlogError.from(refusals[0].problem);
      return { first, last: first + records.length - 1 };
    };
  }

  /** As with retention, a leap of the clock deletes nothing. The log notices one that came before this process. */
  private async checkClock(tenant: string): Promise<void> {
    const hasLeapt = Date.now() - (performance.timeOrigin + performance.now()) > LEAP_MS;
    const [{ log }, logs] = await Promise.all([this.client.tenant(tenant).get(), this.client.logs.list()]);
    if (hasLeapt || logs.some(({ name, retentionPaused }) => name === log && retentionPaused)) {
      throw new WeftlogError("unavailable", "the server's clock has leapt, so no stream is deleted as expired");
    }
  }
}
