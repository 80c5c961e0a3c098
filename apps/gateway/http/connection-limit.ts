import type { Socket } from "node:net";
import { getHeapStatistics } from "node:v8";
import { descriptorLimit } from "../../../packages/log/disk/descriptors.ts";
import { invariant } from "../../../packages/primitives/invariant.ts";
import type { TokenIdentity } from "../contract/service.ts";

/** Kept for the log's files and the bus, as failing to open a file stops the server. At most half of all are kept. */
const RESERVED_DESCRIPTORS = 4096;
/** What a connection may take of the heap, when a request's headers are half read. */
const CONNECTION_BYTES = 64 * 1024;
/** The holders of connections that are not a tenant's. No tenant's name starts with a dollar sign. */
const [ANONYMOUS, ADMIN] = ["$anonymous", "$admin"];
const WARN_EVERY_MS = 60_000;

export function defaultMaxConnections(): number {
  const descriptors = descriptorLimit() - Math.min(RESERVED_DESCRIPTORS, descriptorLimit() / 2);
  return Math.floor(Math.min(descriptors, getHeapStatistics().heap_size_limit / CONNECTION_BYTES));
}

interface CountedConnection {
  socket: Socket;
  key: string;
  holder: string;
}

/**
 * Limits the number of connections. At the limit a new connection evicts an old one, so that nobody can shut others
 * out by taking them all. The victim is the oldest that has shown no token. But if those are few (an eighth of the
 * limit at most) and one tenant holds over half of the limit, it is that tenant's oldest.
 */
export class ConnectionLimit {
  private readonly limit: number;
  private readonly warn: () => void;
  /** Keyed by both ends' addresses, since `accept` sees the TCP socket and `claim` may see the TLS socket over it. */
  private readonly open: Map<string, CountedConnection> = new Map();
  private readonly known: WeakMap<Socket, CountedConnection> = new WeakMap();
  /** Each holder's connections, oldest first. */
  private readonly byHolder: Map<string, Set<CountedConnection>> = new Map();
  /** The last tenant that was seen to have more than half. */
  private largest: string | undefined;
  private warnedMs: number = -Infinity;

  constructor(limit: number, warn: () => void) {
    this.limit = limit;
    this.warn = warn;
  }

  accept(socket: Socket): void {
    const key = keyOf(socket);
    const connection = { socket, key, holder: ANONYMOUS };
    // A socket that was reset before it was accepted has no address.
    if (socket.remotePort === undefined) return void socket.destroy();
    this.drop(this.open.get(key));
    this.open.set(key, connection);
    this.join(connection);
    socket.once("close", () => this.forget(connection));
    if (this.open.size <= this.limit) return;
    const hog = this.largest !== undefined && this.hasOverHalf(this.largest) ? this.largest : ANONYMOUS;
    const [oldest] = this.byHolder.get(this.sizeOf(ANONYMOUS) <= this.limit / 8 ? hog : ANONYMOUS) ?? [];
    invariant(oldest, "over the limit there is a connection to evict");
    this.drop(oldest);
    if (performance.now() - this.warnedMs < WARN_EVERY_MS) return;
    this.warnedMs = performance.now();
    this.warn();
  }

  /** A connection counts against the tenant whose token it carried last. A service token counts as a tenant. */
  claim(socket: Socket, { service, tenant = service === undefined ? ADMIN : `$${service}` }: TokenIdentity): void {
    const connection = this.known.get(socket) ?? this.open.get(keyOf(socket));
    if (connection === undefined || connection.holder === tenant || !this.leave(connection)) return;
    this.known.set(socket, connection);
    connection.holder = tenant;
    this.join(connection);
    if (tenant !== ADMIN && this.hasOverHalf(tenant)) this.largest = tenant;
  }

  private sizeOf(holder: string): number {
    return this.byHolder.get(holder)?.size ?? 0;
  }

  private hasOverHalf(holder: string): boolean {
    return this.sizeOf(holder) > this.limit / 2;
  }

  private drop(connection: CountedConnection | undefined): void {
    if (connection === undefined) return;
    this.forget(connection);
    connection.socket.destroy();
  }

  private forget(connection: CountedConnection): void {
    if (this.leave(connection)) this.open.delete(connection.key);
  }

  private join(connection: CountedConnection): void {
    this.byHolder.set(connection.holder, (this.byHolder.get(connection.holder) ?? new Set()).add(connection));
  }

  /** Returns whether the connection was still counted. */
  private leave(connection: CountedConnection): boolean {
    const all = this.byHolder.get(connection.holder);
    if (all?.delete(connection) !== true) return false;
    if (all.size === 0) this.byHolder.delete(connection.holder);
    return true;
  }
}

function keyOf({ remoteAddress, remotePort, localAddress }: Socket): string {
  return `${remoteAddress} ${remotePort} ${localAddress}`;
}
