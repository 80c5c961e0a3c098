import type { Bus } from "../ports.ts";

type Listener = (bytes: Uint8Array) => void;

/** The bus within one process. It delivers before any more I/O, so that a batch and its cut can share a commit. */
export class MemoryBus implements Bus {
  private readonly listeners: Map<string, Set<Listener>> = new Map();

  publish(subject: string, bytes: Uint8Array): void {
    const listeners = this.listeners.get(subject);
    if (listeners === undefined) return;
    queueMicrotask(() => {
      for (const listener of listeners) listener(bytes);
    });
  }

  subscribe(subject: string, listener: Listener): () => void {
    const listeners = this.listeners.get(subject) ?? new Set();
    this.listeners.set(subject, listeners.add(listener));
    return () => void listeners.delete(listener);
  }
}
