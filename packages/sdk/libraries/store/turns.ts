import { unlessAborted } from "../../../primitives/abort.ts";

/** A body may be slow, or wait for another transaction, so a turn ends by itself. */
const MAX_TURN_MS = 250;

/** Lines up a handle's transactions that lost on one key, which would otherwise mostly lose to each other again. */
export class Turns {
  /** By slot id: the end of the last turn in line. */
  private readonly lasts: Map<string, Promise<void>> = new Map();

  async take<Result>(id: string, signal: AbortSignal | undefined, work: () => Promise<Result>): Promise<Result> {
    const earlier = this.lasts.get(id) ?? Promise.resolve();
    let end!: () => void;
    const ended = new Promise<void>((resolve) => (end = resolve));
    const last = earlier.then(async () => {
      await ended;
      if (this.lasts.get(id) === last) this.lasts.delete(id);
    });
    this.lasts.set(id, last);
    let timer: ReturnType<typeof setTimeout> | undefined;
    try {
      await unlessAborted(signal, () => earlier);
      timer = setTimeout(end, MAX_TURN_MS);
      return await work();
    } finally {
      clearTimeout(timer);
      end();
    }
  }
}
