import { afterAll, beforeAll, vi } from "vitest";
import { startSingleProcess } from "../../apps/embedded/single-process.ts";
import { dialLocally } from "../../apps/gateway/socket/local-client.ts";
import { connectOver } from "../../packages/sdk/handles/client.ts";
import { unbundle } from "../../packages/wire/bundle.ts";
import { decodeClientMessage } from "../../packages/wire/socket.ts";
import { defer } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";

/** One server for a file, with no cache, and for each test a tenant and a client whose traffic is counted. */
export function sharedServer() {
  let server;
  let tenants = 0;
  beforeAll(async () => void (server = await startSingleProcess({ data: scratchDir(), cacheBytes: 0 })));
  afterAll(() => server.close());

  async function connect(token = server.adminToken) {
    const traffic = { receivedBytes: 0, subscriptions: new Set<number>(), requests: 0 };
    const dial = async (listener) => {
      const channel = dialLocally(server.service, {
        message(bytes) {
          traffic.receivedBytes += bytes.length;
          listener.message(bytes);
        },
        closed: (cause) => listener.closed(cause),
      });
      const send = channel.send.bind(channel);
      const message = (bytes) => {
        const { type, id } = decodeClientMessage(bytes);
        if (type === "subscribe") traffic.subscriptions.add(id);
        if (type === "cancel") traffic.subscriptions.delete(id);
        if (type !== "ping") traffic.requests++;
      };
      vi.spyOn(channel, "send").mockImplementation((bytes, sent) => {
        unbundle(bytes, { message });
        send(bytes, sent);
      });
      return channel;
    };
    const client = await connectOver({ dialers: [dial], token });
    defer(() => client.close());
    return { client, traffic };
  }

  async function setUp(...names: string[]) {
    const { client, traffic } = await connect();
    const tenant = client.tenant(`tenant-${++tenants}`);
    await tenant.create();
    const books = names.map((name) => tenant.book(name));
    await Promise.all(books.map((book) => book.create()));
    return { client, traffic, tenant, books };
  }

  return { connect, setUp };
}
