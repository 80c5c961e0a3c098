import { jetstreamManager } from "@nats-io/jetstream";
import type { Network } from "../runtime/cluster-process.ts";
import { NatsBus } from "./bus.ts";
import { NatsChannel } from "./channel.ts";
import { dial } from "./dial.ts";
import { NatsMetalog, REQUEST_MS } from "./metalog.ts";
import { checkNatsOptions, DEFAULT_PREFIX, type NatsOptions } from "./options.ts";
import { checkServer, SyncCheck } from "./safety.ts";

/** Waits until NATS answers, the first log's metalog exists, and fsync is verified. Then it reconnects for ever. */
export async function connectNats(given: NatsOptions): Promise<Network> {
  checkNatsOptions(given);
  const { prefix = DEFAULT_PREFIX, signal } = given;
  const ending = new AbortController();
  const giveUp = (): void => ending.abort(signal?.reason);
  // Until this call returns, a fault makes it reject. Afterwards faults go to the caller's `fail`.
  let fail = (error: Error): void => ending.abort(error);
  const options: NatsOptions = { ...given, signal: ending.signal, fail: (error) => fail(error) };
  const channels: NatsChannel[] = [];
  const close = async (): Promise<void> => {
    ending.abort();
    await Promise.all(channels.map((channel) => channel.close()));
  };

  signal?.throwIfAborted();
  signal?.addEventListener("abort", giveUp);
  try {
    const connection = await dial(options, `${prefix} control`);
    channels.push(new NatsChannel(connection, `${prefix}.control`, options));
    checkServer(connection, options);
    channels.push(new NatsChannel(await dial(options, `${prefix} bulk`), `${prefix}.bulk`, options));

    const manager = await jetstreamManager(connection, { checkAPI: false, timeout: REQUEST_MS });
    const sync = new SyncCheck(connection, options);
    const metalogs = new Map<number, NatsMetalog>();
    const metalog = (log: number): NatsMetalog => {
      if (!metalogs.has(log)) metalogs.set(log, new NatsMetalog(manager, sync, log, options));
      return metalogs.get(log)!;
    };
    await metalog(0).open();
    // Checked after the stream is open, since a NATS cluster that is still forming does not know all its servers.
    await sync.verify();
    ending.signal.throwIfAborted();
    fail = (error) => given.fail(error);
    return { bus: new NatsBus(channels[0]!, channels[1]!), metalog, close };
  } catch (error) {
    await close();
    throw error;
  } finally {
    signal?.removeEventListener("abort", giveUp);
  }
}
