import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { defer } from "./cleanup.ts";

export type Direction = "requests" | "replies" | "both";

/** A loopback TCP proxy that misbehaves on demand. */
export interface Proxy {
  readonly url: string;
  readonly port: number;
  /** How many connections it has accepted so far. */
  readonly connections: number;
  /** Closes every open connection, losing what a stall held back. New ones work. */
  cut(): void;
  /** Holds bytes back, on open and new connections, until `resume`. Nothing is lost, and senders feel the pressure. */
  stall(direction?: Direction): void;
  resume(): void;
  /** Every open connection drops its bytes from now on and never passes on a close. New ones work. */
  silence(direction?: Direction): void;
  close(): Promise<void>;
}

/** One direction of one connection. */
class Flow {
  readonly direction: Direction;
  readonly from: Socket;
  readonly #to: Socket;
  #silent = false;

  constructor(direction: Direction, from: Socket, to: Socket) {
    this.direction = direction;
    this.from = from;
    this.#to = to;
    from.setNoDelay(true).on("error", () => {
      if (!this.#silent) to.destroy();
    });
  }

  stall(): void {
    if (!this.#silent) this.from.unpipe(this.#to);
  }

  resume(): void {
    if (!this.#silent) this.from.unpipe(this.#to).pipe(this.#to);
  }

  silence(): void {
    this.#silent = true;
    this.from.unpipe(this.#to).resume();
  }
}

/** `target` is the URL or the port of a server on loopback. The proxy closes when the test ends. */
export async function startProxy(target: string | number): Promise<Proxy> {
  const targetPort = typeof target === "number" ? target : Number(new URL(target).port);
  const flows = new Set<Flow>();
  const going = (direction: Direction): Flow[] => [...flows].filter((flow) => covers(direction, flow));
  let stalled: Direction | undefined;
  let connections = 0;

  const server = createServer({ allowHalfOpen: true }, (client) => {
    connections++;
    const upstream = connect({ host: "127.0.0.1", port: targetPort, allowHalfOpen: true });
    for (const flow of [new Flow("requests", client, upstream), new Flow("replies", upstream, client)]) {
      flows.add(flow);
      flow.from.on("close", () => flows.delete(flow));
      if (!covers(stalled, flow)) flow.resume();
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;

  const proxy: Proxy = {
    url: `http://127.0.0.1:${port}`,
    port,
    get connections() {
      return connections;
    },
    cut() {
      for (const flow of flows) flow.from.destroy();
    },
    stall(direction = "both") {
      stalled = stalled === undefined || stalled === direction ? direction : "both";
      for (const flow of going(direction)) flow.stall();
    },
    resume() {
      stalled = undefined;
      for (const flow of flows) flow.resume();
    },
    silence(direction = "both") {
      for (const flow of going(direction)) flow.silence();
    },
    async close() {
      proxy.cut();
      if (server.listening) await once(server.close(), "close");
    },
  };
  defer(() => proxy.close());
  return proxy;
}

function covers(direction: Direction | undefined, flow: Flow): boolean {
  return direction === "both" || direction === flow.direction;
}
