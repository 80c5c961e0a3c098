import { WeftlogError } from "../../packages/wire/errors.ts";
import { FairQueue } from "../../packages/wire/fair-queue.ts";

/** Hands out bytes to tenants in turn. A taker may overdraw it, so no size waits for ever. */
export class ByteBudget {
  private freeBytes: number;
  private readonly waiting: FairQueue<string, () => void> = new FairQueue();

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
  async reserve(bytes: number, signal: AbortSignal, tenant: string = ""): Promise<void> {
    if (this.hasRoom) return this.take(bytes);
    if (signal.aborted) throw noRoom();
    await new Promise<void>((resolve, reject) => {
      const leave = (): void => {
        this.waiting.remove((each) => each === admit);
        reject(noRoom());
      };
      const admit = (): void => {
        signal.removeEventListener("abort", leave);
        this.take(bytes);
        resolve();
      };
      signal.addEventListener("abort", leave, { once: true });
      this.waiting.push(tenant, admit, bytes);
    });
  }

  give(bytes: number): void {
    this.freeBytes += bytes;
    while (this.hasRoom && this.waiting.size > 0) this.waiting.take()!();
  }
}

function noRoom(): WeftlogError {
  return new WeftlogError("unavailable", "the request was ended while it waited for its turn");
}
