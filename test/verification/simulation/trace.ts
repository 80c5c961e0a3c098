import { crc32 } from "node:zlib";
import type { Message } from "../../../packages/log/messages.ts";
import type { Clock } from "./clock.ts";

export type Print = (line: string) => void;

/** Hashes all that happens in a run, counts its events, and prints them if asked to. */
export class Trace {
  hash = 0;
  readonly counts = new Map<string, number>();
  readonly listeners: ((who: string, event: string) => void)[] = [];
  private readonly clock: Clock;
  private readonly print: Print | undefined;

  constructor(clock: Clock, print: Print | undefined) {
    this.clock = clock;
    this.print = print;
  }

  count(event: string) {
    return this.counts.get(event) ?? 0;
  }

  increment(event: string) {
    this.counts.set(event, this.count(event) + 1);
  }

  /** `event` must be fixed text, since events are counted by it. What varies goes in `fields`. */
  event(who: string, event: string, fields?: object) {
    this.increment(event);
    this.absorb(who + event);
    for (const listener of this.listeners) listener(who, event);
    this.print?.(this.line(who, event, fields));
  }

  /** Heartbeats are hashed but not printed, since they would drown the rest. */
  message(from: string, to: string, message: Message, bytes: Uint8Array) {
    this.absorb(bytes);
    if (this.print === undefined || message.type.endsWith("heartbeat")) return;
    const { type, ...fields } = message;
    this.print(this.line(from, `-> ${to} ${type}`, fields));
  }

  private absorb(data: string | Uint8Array) {
    this.hash = crc32(data, (this.hash + Math.floor(1000 * this.clock.nowMs)) >>> 0);
  }

  private line(who: string, text: string, fields: object | undefined) {
    const details = fields === undefined ? "" : JSON.stringify(fields, shortenBytes);
    return `${this.clock.nowMs.toFixed(2).padStart(9)} ${who.padEnd(10)} ${text} ${details}`.trimEnd();
  }
}

function shortenBytes(this: Record<string, unknown>, key: string, value: unknown) {
  const original = this[key];
  return original instanceof Uint8Array ? `${original.length} bytes` : value;
}
