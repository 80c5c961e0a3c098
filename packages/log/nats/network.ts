import { jetstreamManager } from "@nats-io/jetstream";
import type { Bus, Metalog } from "../ports.ts";
import { NatsBus } from "./bus.ts";
import { Channel } from "./channel.ts";
import { dial } from "./dial.ts";
import { NatsMetalog, REQUEST_MS } from "./metalog.ts";
import { checkOptions, DEFAULT_PREFIX, type NatsOptions } from "./options.ts";
import { checkServer, SyncCheck } from "./safety.ts";

export interface NatsNetwork {
  bus: Bus;
  metalog: (log: number) => Metalog;
  close(): Promise<void>;
}

/** Waits until NATS answers, the first log's metalog exists, and its sync is verified. Afterwards it reconnects for ever. */
export async function connectNats(given: NatsOptions): Promise<NatsNetwork> {
  checkOptions(given);
  const { prefix = DEFAULT_PREFIX, signal } = given;
  const ending = new AbortController();
  const giveUp = (): void => ending.abort(signal?.reason);
  // Until the caller has a network, a fault is this call's failure.
  let fail = (error: Error): void => ending.abort(error);
  const options: NatsOptions = { ...given, signal: ending.signal, fail: (error) => fail(error) };
  const channels: Channel[] = [];
  const close = async (): Promise<void> => {
    ending.abort();
    await Promise.all(channels.map((channel) => channel.close()));
  };

  signal?.throwIfAborted();
  signal?.addEventListener("abort", giveUp);
  try {
    const connection = await dial(options, `${prefix} control`);
    channels.push(new Channel(connection, `${prefix}.control`, options));
    checkServer(connection, options);
    channels.push(new Channel(await dial(options, `${prefix} bulk`), `${prefix}.bulk`, options));

    const manager = await jetstreamManager(connection, { checkAPI: false, timeout: REQUEST_MS });
    const sync = new SyncCheck(connection, options);
    const metalogs = new Map<number, NatsMetalog>();
    const metalog = (log: number): NatsMetalog => {
      if (!metalogs.has(log)) metalogs.set(log, new NatsMetalog(connection, manager, sync, log, options));
      return metalogs.get(log)!;
    };
    await metalog(0).open();
    // Only now has a cluster that was forming found its members.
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
