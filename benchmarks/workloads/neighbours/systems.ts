import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect as connectToNats } from "@nats-io/transport-node";
import { Redis } from "ioredis";
import { connect } from "weftlog";

export const SCANNED_BOOKS: string[] = ["old-0", "old-1", "old-2", "old-3"];

/** Where one tenant's client goes. On Redis and JetStream a tenant is a stream. */
export type Address = { tenant: string } & (
  | { system: "Weftlog"; url: string; token: string }
  | { system: "Redis"; port: number }
  | { system: "JetStream"; url: string }
);

export interface TenantClient {
  /** Weftlog takes the records as one append, and the others as pipelined commands. */
  append(records: { data: Buffer }[]): Promise<unknown>;
  scan?(book: string, after: number): AsyncIterable<{ seq: number; data: Uint8Array }>;
  close(): Promise<unknown>;
}

/** A connection of its own. */
export async function connectTenant(address: Address): Promise<TenantClient> {
  const { tenant } = address;
  if (address.system === "Redis") {
    const redis = new Redis({ host: "127.0.0.1", port: address.port, enableAutoPipelining: true });
    return {
      append: (records) => Promise.all(records.map(({ data }) => redis.xadd(tenant, "*", "d", data))),
      close: () => redis.quit(),
    };
  }
  if (address.system === "JetStream") {
    const connection = await connectToNats({ servers: address.url });
    await (await jetstreamManager(connection)).streams.add({ name: tenant, subjects: [tenant], storage: "file" });
    const stream = jetstream(connection, { timeout: 120_000 });
    return {
      append: (records) => Promise.all(records.map(({ data }) => stream.publish(tenant, data))),
      close: () => connection.close(),
    };
  }
  const client = await connect({ url: address.url, token: address.token });
  const book = client.tenant(tenant).book<Uint8Array>("new");
  return {
    append: (records) => book.append(records),
    scan: (name, after) => client.tenant(tenant).book<Uint8Array>(name).read({ after }),
    close: () => client.close(),
  };
}
