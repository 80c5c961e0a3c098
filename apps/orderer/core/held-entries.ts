import type { PlacedEntry } from "../../../packages/log/messages.ts";

const MAX_HELD_BYTES = 64 * 1024;

/**
 * Gathers metalog entries for a consumer that no append waits for, and passes them on together. Waking a process
 * costs far more than handling one more cut does.
 */
export class HeldEntries {
  private readonly pass: (entries: PlacedEntry[]) => void;
  private readonly entries: PlacedEntry[] = [];
  private bytes: number = 0;

  constructor(pass: (entries: PlacedEntry[]) => void) {
    this.pass = pass;
  }

  add(position: number, entry: Uint8Array): void {
    this.entries.push([position, entry]);
    this.bytes += entry.length;
    if (this.bytes >= MAX_HELD_BYTES) this.flush();
  }

  flush(): void {
    this.bytes = 0;
    if (this.entries.length > 0) this.pass(this.entries.splice(0));
  }
}
