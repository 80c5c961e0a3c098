import { type Client, connectOver, type ConnectOverOptions } from "../../../packages/sdk/handles/client.ts";
import type { Channel, ChannelListener } from "../../../packages/wire/socket.ts";
import type { Service } from "../contract/service.ts";
import { Budgets } from "../fairness/request-cost.ts";
import { Connection } from "./connection.ts";

/** Apart from a server's, since a route that uses such a client already holds its caller's share of those. */
const budgets = new Budgets();

/** A client in this process. It speaks the socket's protocol, so it behaves as a remote one does. */
export function localClient(
  service: Service,
  token: string,
  options: Omit<ConnectOverOptions, "dialers" | "token"> = {},
): Promise<Client> {
  return connectOver({ ...options, dialers: [async (listener) => dialLocally(service, listener)], token });
}

/** Joins a listener to a new connection. Neither end is ever called from within its own `send`. */
export function dialLocally(service: Service, client: ChannelListener): Channel {
  let isOpen = true;

  function channelTo(peer: () => ChannelListener): Channel {
    return {
      send(message, sent) {
        const wasOpen = isOpen;
        later(() => {
          sent?.();
          if (wasOpen) peer().message(message);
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

  const server: Connection = new Connection({ service, budgets, channel: channelTo(() => client), onBug: warn });
  return channelTo(() => server);
}

function later(task: () => void): void {
  void Promise.resolve().then(task);
}

function warn(error: unknown): void {
  process.emitWarning(error instanceof Error ? error : String(error));
}
