import { type Client, connectOver, type ConnectOverOptions } from "../../../packages/sdk/handles/client.ts";
import { unbundle } from "../../../packages/wire/bundle.ts";
import type { Channel, ChannelListener } from "../../../packages/wire/socket.ts";
import type { Service } from "../contract/service.ts";
import { MemoryBudgets } from "../fairness/request-cost.ts";
import { ServerConnection } from "./connection.ts";

/** Separate from the HTTP server's budgets, since a route that uses such a client has already charged those. */
const memory = new MemoryBudgets();

/** A client in this process. It speaks the socket's protocol, so it behaves as a remote one does. */
export function localClient(
  service: Service,
  token: string,
  options: Omit<ConnectOverOptions, "dialers" | "token"> = {},
): Promise<Client> {
  return connectOver({ ...options, dialers: [async (listener) => dialLocally(service, listener)], token });
}

/** Connects `client` to a new server-side connection. Messages arrive in a microtask, never from within `send`. */
export function dialLocally(service: Service, client: ChannelListener): Channel {
  let isOpen = true;

  function channelTo(peer: () => ChannelListener): Channel {
    return {
      send(message, sent) {
        const wasOpen = isOpen;
        later(() => {
          sent?.();
          if (wasOpen) unbundle(message, peer());
        });
      },
      close() {
        if (!isOpen) return;
        isOpen = false;
        later(() => {
          server.closed();
          client.closed();
        });
      },
    };
  }

  const channel = channelTo(() => client);
  const server = new ServerConnection({ service, memory, channel, onBug: warn });
  return channelTo(() => server);
}

function later(task: () => void): void {
  void Promise.resolve().then(task);
}

function warn(error: unknown): void {
  process.emitWarning(error instanceof Error ? error : String(error));
}
