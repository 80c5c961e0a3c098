import { WeftlogError } from "../../packages/wire/errors.ts";

/** Hands out bytes first come, first served. A taker may overdraw it, so no size waits for ever. */
export class ByteBudget {
  private freeBytes: number;
  private readonly waiting: Set<() => void> = new Set();

  constructor(bytes: number) {
    this.freeBytes = bytes;
  }

  get hasRoom(): boolean {
    return this.freeBytes > 0;
  }

  /** Takes without waiting, whether there is room or not. */
  take(bytes: number): void {
    this.freeBytes -= bytes;
  }

  /** Takes once there is room. Rejects, having taken nothing, if aborted while there is none. */
  async reserve(bytes: number, signal: AbortSignal): Promise<void> {
    if (this.hasRoom) return this.take(bytes);
    if (signal.aborted) throw noRoom();
    await new Promise<void>((resolve, reject) => {
      const leave = (): void => {
        this.waiting.delete(admit);
        reject(noRoom());
      };
      const admit = (): void => {
        signal.removeEventListener("abort", leave);
        this.take(bytes);
        resolve();
      };
      signal.addEventListener("abort", leave, { once: true });
      this.waiting.add(admit);
    });
  }

  give(bytes: number): void {
    this.freeBytes += bytes;
    for (const admit of this.waiting) {
      if (!this.hasRoom) return;
      this.waiting.delete(admit);
      admit();
    }
  }
}

function noRoom(): WeftlogError {
  return new WeftlogError("unavailable", "the request was ended while it waited for its turn");
}
