import { abortable } from "../../primitives/abort.ts";
import { WeftlogError } from "../../wire/errors.ts";
import type { ChannelListener } from "../../wire/socket.ts";
import type { Dialer, MeteredChannel } from "./link.ts";

/** As much of the standard `WebSocket` as is used here. */
interface StandardSocket {
  binaryType: string;
  readonly bufferedAmount: number;
  onopen: (() => void) | null;
  onmessage: ((event: { data: ArrayBuffer }) => void) | null;
  onclose: (() => void) | null;
  send(message: Uint8Array): void;
  close(): void;
}

interface Globals {
  process?: { versions?: { node?: string } };
  WebSocket?: new (url: string) => StandardSocket;
}

/** In Node this uses `ws`: the built-in `WebSocket` can neither drop a dead connection nor say why one failed. */
export function webSocketDialer(url: string): Dialer {
  return async (listener, signal) => {
    if ((globalThis as Globals).process?.versions?.node === undefined) return dialStandard(url, listener, signal);
    const { dialNode } = await import("./node-websocket.ts");
    return dialNode(url, listener, signal);
  };
}

function dialStandard(url: string, listener: ChannelListener, signal: AbortSignal): Promise<MeteredChannel> {
  return abortable(signal, (resolve, reject) => {
    const { WebSocket } = globalThis as Globals;
    if (WebSocket === undefined) throw new WeftlogError("invalid", "this runtime has no WebSocket");
    const socket = new WebSocket(url);
    socket.binaryType = "arraybuffer";
    socket.onmessage = ({ data }) => listener.message(new Uint8Array(data));
    socket.onclose = () => reject(new Error(`${url} cannot be reached, or is not a Weftlog gateway`));
    socket.onopen = () => {
      socket.onclose = () => listener.closed();
      resolve({
        send(message, sent) {
          socket.send(message);
          sent?.();
        },
        close: () => socket.close(),
        unsentBytes: () => socket.bufferedAmount,
      });
    };
    return () => socket.close();
  });
}
