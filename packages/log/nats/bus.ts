import type { Bus } from "../ports.ts";
import type { Channel } from "./channel.ts";

type Listener = (bytes: Uint8Array) => void;

/** No wildcard, no space, and short, since a very long subject drops the connection. */
const SUBJECT = /^[\w-]{1,64}(\.[\w-]{1,64}){0,3}$/;

/** The bus on core NATS. Bulk has a connection of its own at both ends, so nothing else queues behind it. */
export class NatsBus implements Bus {
  private readonly control: Channel;
  private readonly bulk: Channel;
  private readonly subjects: Map<string, { listeners: Set<Listener>; stops: (() => void)[] }> = new Map();

  constructor(control: Channel, bulk: Channel) {
    this.control = control;
    this.bulk = bulk;
  }

  publish(subject: string, bytes: Uint8Array, bulk: boolean): void {
    // An address can come from a message, and nobody can listen to a malformed one.
    if (SUBJECT.test(subject)) (bulk ? this.bulk : this.control).publish(subject, bytes);
  }

  publishToEach(subjects: readonly string[], bytes: Uint8Array): void {
    this.bulk.publishToEach(
      subjects.filter((subject) => SUBJECT.test(subject)),
      bytes,
    );
  }

  subscribe(subject: string, listener: Listener): () => void {
    if (!SUBJECT.test(subject)) throw new Error(`${JSON.stringify(subject)} cannot be a subject on the bus`);
    const { listeners, stops } = this.subjects.get(subject) ?? this.listen(subject);
    const own: Listener = (bytes) => listener(bytes);
    listeners.add(own);
    return () => {
      if (!listeners.delete(own) || listeners.size > 0) return;
      this.subjects.delete(subject);
      for (const stop of stops) stop();
    };
  }

  trouble(): string | undefined {
    return this.control.trouble ?? this.bulk.trouble;
  }

  private listen(subject: string): { listeners: Set<Listener>; stops: (() => void)[] } {
    const listeners = new Set<Listener>();
    const deliver: Listener = (bytes) => listeners.forEach((listener) => listener(bytes));
    const stops = [this.control, this.bulk].map((channel) => channel.subscribe(subject, deliver));
    const entry = { listeners, stops: [...stops, this.bulk.subscribeShared(subject, deliver)] };
    this.subjects.set(subject, entry);
    return entry;
  }
}
