/** A sample keeps JetStream's streams as their settings and messages, since nats-server's own files vary by its version. */
import { jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { defer } from "../../testbed/cleanup.ts";
import { collect, range } from "../client/records.ts";

async function managerOf({ urls }) {
  const connection = await connect({ servers: urls });
  defer(() => connection.close());
  return jetstreamManager(connection);
}

export async function saveStreams(nats) {
  const { streams } = await managerOf(nats);
  const saved = [];
  for (const { config, state } of await collect(streams.list())) {
    const seqs = range(state.messages).map((n) => state.first_seq + n);
    const messages = await Promise.all(seqs.map((seq) => streams.getMessage(config.name, { seq })));
    saved.push({
      // The metadata is the server's note of its own version.
      config: { ...config, metadata: undefined },
      first: state.first_seq,
      messages: messages.map(({ data }) => Buffer.from(data).toString("base64")),
    });
  }
  return saved;
}

export async function loadStreams(nats, saved) {
  const manager = await managerOf(nats);
  for (const { config, first, messages } of saved) {
    await manager.streams.add(config);
    for (const message of [...range(first - 1).map(() => ""), ...messages]) {
      await manager.jetstream().publish(config.subjects[0], Buffer.from(message, "base64"));
    }
    if (first > 1) await manager.streams.purge(config.name, { seq: first });
  }
}
