import type { Socket } from "node:net";
import { getHeapStatistics } from "node:v8";
import { descriptorLimit } from "../../../packages/log/disk/descriptors.ts";
import type { Identity } from "../contract/service.ts";

/** Kept for the log's files and the bus, since a file that cannot be opened ends the server. Half, under a lower limit. */
const RESERVED_DESCRIPTORS = 4096;
/** What a connection may take of the heap, with a head that is half read. */
const CONNECTION_BYTES = 64 * 1024;
/** No tenant's name starts with a dollar sign. */
const [STRANGERS, ADMIN] = ["$strangers", "$admin"];
const WARN_EVERY_MS = 60_000;

export function mostConnections(): number {
  const descriptors = descriptorLimit() - Math.min(RESERVED_DESCRIPTORS, descriptorLimit() / 2);
  return Math.floor(Math.min(descriptors, getHeapStatistics().heap_size_limit / CONNECTION_BYTES));
}

interface Held {
  socket: Socket;
  key: string;
  holder: string;
}

/**
 * Keeps the number of connections within a limit. At the limit a new one costs an old one, so that nobody can shut
 * others out by taking them all: one of a tenant that has more than half, or else the oldest that has shown no token.
 */
export class ConnectionLimit {
  private readonly limit: number;
  private readonly warn: () => void;
  /** By the two ends' addresses, which a TLS socket shares with the one beneath it. */
  private readonly open: Map<string, Held> = new Map();
  private readonly known: WeakMap<Socket, Held> = new WeakMap();
  /** Oldest first. */
  private readonly byHolder: Map<string, Set<Held>> = new Map();
  /** The last tenant that was seen to have more than half. */
  private largest: string | undefined;
  private warnedMs: number = -Infinity;

  constructor(limit: number, warn: () => void) {
    this.limit = limit;
    this.warn = warn;
  }

  accept(socket: Socket): void {
    const key = keyOf(socket);
    const held = { socket, key, holder: STRANGERS };
    // A socket that was reset before it was accepted has no address.
    if (socket.remotePort === undefined) return void socket.destroy();
    this.drop(this.open.get(key));
    this.open.set(key, held);
    this.join(held);
    socket.once("close", () => this.forget(held));
    if (this.open.size <= this.limit) return;
    const hasHog = this.largest !== undefined && this.hasOverHalf(this.largest);
    const [oldest] = this.byHolder.get(hasHog && this.sizeOf(STRANGERS) <= this.limit / 8 ? this.largest! : STRANGERS)!;
    this.drop(oldest);
    if (performance.now() - this.warnedMs < WARN_EVERY_MS) return;
    this.warnedMs = performance.now();
    this.warn();
  }

  /** A connection counts against the tenant whose token it carried last. */
  claim(socket: Socket, { tenant = ADMIN }: Identity): void {
    const held = this.known.get(socket) ?? this.open.get(keyOf(socket));
    if (held === undefined || held.holder === tenant || !this.leave(held)) return;
    this.known.set(socket, held);
    held.holder = tenant;
    this.join(held);
    if (tenant !== ADMIN && this.hasOverHalf(tenant)) this.largest = tenant;
  }

  private sizeOf(holder: string): number {
    return this.byHolder.get(holder)?.size ?? 0;
  }

  private hasOverHalf(holder: string): boolean {
    return this.sizeOf(holder) > this.limit / 2;
  }

  private drop(held: Held | undefined): void {
    if (held === undefined) return;
    this.forget(held);
    held.socket.destroy();
  }

  private forget(held: Held): void {
    if (this.leave(held)) this.open.delete(held.key);
  }

  private join(held: Held): void {
    this.byHolder.set(held.holder, (this.byHolder.get(held.holder) ?? new Set()).add(held));
  }

  /** Says whether it was still counted. */
  private leave(held: Held): boolean {
    const all = this.byHolder.get(held.holder);
    if (all?.delete(held) !== true) return false;
    if (all.size === 0) this.byHolder.delete(held.holder);
    return true;
  }
}

function keyOf({ remoteAddress, remotePort, localAddress }: Socket): string {
  return `${remoteAddress} ${remotePort} ${localAddress}`;
}
