import type { Message } from "../../packages/log/messages.ts";
import type { Bus } from "../../packages/log/ports.ts";

type Listener = (payload: Uint8Array | Message) => void;

/** The bus within one process. It delivers before any more I/O, so that a batch and its cut can share a commit. */
export class MemoryBus implements Bus {
  private readonly listeners: Map<string, Set<Listener>> = new Map();

  publish(subject: string, bytes: Uint8Array): void {
    this.hand(subject, bytes);
  }

  hand(subject: string, payload: Uint8Array | Message): void {
    const listeners = this.listeners.get(subject);
    if (listeners === undefined) return;
    // A promise costs a fraction of `queueMicrotask`, and a lone append takes several of these steps.
    void Promise.resolve().then(() => {
      for (const listener of listeners) listener(payload);
    });
  }

  subscribe(subject: string, listener: Listener): () => void {
    const listeners = this.listeners.get(subject) ?? new Set();
    this.listeners.set(subject, listeners.add(listener));
    return () => void listeners.delete(listener);
  }
}
