import { jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { connectNats } from "../../packages/log/nats/network.ts";
import type { NatsOptions } from "../../packages/log/nats/options.ts";
import type { AppendOutcome, Bus, Metalog } from "../../packages/log/ports.ts";
import type { Network } from "../../packages/log/runtime/cluster-process.ts";
import { textOf, utf8 } from "../../packages/wire/bytes.ts";
import { defer } from "../../testbed/cleanup.ts";
import { monitorsByUrl, type Nats, startNats } from "../../testbed/nats.ts";
import { until } from "../../testbed/until.ts";
import { busConformance } from "../conformance/bus.ts";
import { metalogConformance } from "../conformance/metalog.ts";

let prefixes = 0;
export const newPrefix = () => `test${prefixes++}`;

/** A logger that keeps its lines. */
export function listener() {
  const lines: string[] = [];
  const keep = (level: string) => (fields: object, message: string) => {
    lines.push(`${level}: ${message} ${JSON.stringify(fields)}`);
  };
  const logger = { debug: keep("debug"), info: keep("info"), warn: keep("warn"), error: keep("error") };
  return { logger, said: () => lines.join("\n") };
}

/** One process's connection, closed when the test ends. */
export async function join(servers: string[], options: Partial<NatsOptions> = {}) {
  const { logger, said } = listener();
  const faults: Error[] = [];
  const ending = new AbortController();
  defer(() => ending.abort());
  const fail = (error: Error) => void faults.push(error);
  const monitors = monitorsByUrl.get(servers[0]!);
  const network = await connectNats({ servers, monitors, logger, signal: ending.signal, fail, ...options });
  defer(() => network.close());
  return { ...network, said, faults };
}

/** A small `max_payload` is refused at the start, so a process only meets one later. */
export async function joinThenLowerPayload(bytes: number) {
  const nats = await startNats();
  const peer = await join(nats.urls);
  nats.configure({ config: `max_payload: ${bytes}` });
  await nats.restart(0);
  await settle(peer.bus);
  return { ...peer, nats };
}

/** A plain NATS client, as an operator would use. */
export async function operator(servers: string[]) {
  const connection = await connect({ servers });
  defer(() => connection.close());
  return connection;
}

export function append(metalog: Metalog, after: number, text: string) {
  return new Promise<AppendOutcome>((resolve) => metalog.append(after, utf8(text), resolve));
}

export async function read(metalog: Metalog, from: number) {
  const entries = await new Promise<Uint8Array[] | undefined>((resolve) => metalog.read(from, resolve));
  return entries?.map((bytes) => textOf(bytes));
}

/** Reads on from the start until it has at least `count` entries. */
export async function readAll(metalog: Metalog, count: number) {
  const texts: string[] = [];
  await until(`${count} entries`, async () => {
    texts.push(...((await read(metalog, texts.length + 1)) ?? []));
    return texts.length >= count;
  });
  return texts;
}

/** Puts the entries "1" to `count` into an empty first metalog, without waiting for each. */
export async function fill(servers: string[], count: number, prefix = "weftlog") {
  const connection = await operator(servers);
  const manager = await jetstreamManager(connection);
  const subject = `${prefix}.metalog.0`;
  // The first is tried until the route to a new stream is known, since the others would be lost without a word.
  await manager.jetstream().publish(subject, "1", { timeout: 60_000, retries: 10 });
  for (let position = 2; position <= count; position++) {
    if (position % 2000 > 0 && position < count) connection.publish(subject, `${position}`);
    else await manager.jetstream().publish(subject, `${position}`, { timeout: 60_000 });
  }
  return manager;
}

/** Resolves once each bus hears each, in both kinds of traffic. Earlier subscriptions are then in force too. */
export async function settle(...buses: Bus[]) {
  const subject = `settle.${newPrefix()}`;
  const heard = new Set<string>();
  const stops = buses.map((bus, to) => bus.subscribe(subject, (bytes) => heard.add(`${textOf(bytes)} ${to}`)));
  await until("the buses to hear each other", () => {
    buses.forEach((bus, from) => [false, true].forEach((bulk) => bus.publish(subject, utf8(`${from} ${bulk}`), bulk)));
    return heard.size === 2 * buses.length ** 2;
  });
  for (const stop of stops) stop();
}

/** Both suites, with the two ends on different servers where there are several. */
export function natsConformance(nats: () => Nats) {
  const pair = (prefix: string): Promise<Network[]> =>
    Promise.all([0, -1].map((index) => join([nats().urls.at(index)!], { prefix })));
  busConformance(async () => {
    const [near, far] = (await pair("bus")).map(({ bus }) => bus);
    return { near: near!, far: far!, settle: () => settle(near!, far!) };
  });
  metalogConformance(async () => {
    const prefix = newPrefix();
    const both = await pair(prefix);
    const reopen = async () => {
      for (const network of both) await network.close();
      return (await join(nats().urls, { prefix })).metalog(0);
    };
    return { metalog: both[0]!.metalog(0), rival: both[1]!.metalog(0), reopen };
  });
}
