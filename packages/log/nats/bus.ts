import type { Bus } from "../ports.ts";
import type { NatsChannel } from "./channel.ts";

type Listener = (bytes: Uint8Array) => void;

/** A valid subject has no wildcard or space. It is also short, since NATS drops a connection for a very long one. */
const SUBJECT = /^[\w-]{1,64}(\.[\w-]{1,64}){0,3}$/;

/** The bus on core NATS. Bulk messages have their own connection, so that other messages never queue behind them. */
export class NatsBus implements Bus {
  private readonly control: NatsChannel;
  private readonly bulk: NatsChannel;
  private readonly subjects: Map<string, { listeners: Set<Listener>; stops: (() => void)[] }> = new Map();

  constructor(control: NatsChannel, bulk: NatsChannel) {
    this.control = control;
    this.bulk = bulk;
  }

  publish(subject: string, bytes: Uint8Array, bulk: boolean): void {
    // The address may have come from a message. A malformed one has no subscriber, so nothing is lost.
    if (SUBJECT.test(subject)) (bulk ? this.bulk : this.control).publish(subject, bytes);
  }

  publishToEach(subjects: readonly string[], bytes: Uint8Array): void {
    const valid = subjects.filter((subject) => SUBJECT.test(subject));
    this.bulk.publishToEach(valid, bytes);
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
    const stops = [this.control, this.bulk].flatMap((channel) => channel.subscribe(subject, deliver));
    const entry = { listeners, stops: [...stops, ...this.bulk.subscribeShared(subject, deliver)] };
    this.subjects.set(subject, entry);
    return entry;
  }
}
