/**
 * A stream whose start can be inspected before it is consumed. A read error during `peek` is thrown at once: a layout
 * guessed from partial data could differ from the next run's, and `--skip` would then count different rows.
 */
export class Lookahead implements AsyncIterable<Buffer> {
  private readonly source: AsyncIterator<Buffer>;
  private readonly held: Buffer[] = [];
  private ended: boolean = false;

  constructor(source: AsyncIterable<Buffer>) {
    this.source = source[Symbol.asyncIterator]();
  }

  /** Passes each chunk to `isEnough` until that returns true or the stream ends, and returns the bytes so far. */
  async peek(isEnough: (chunk: Buffer, totalBytes: number) => boolean): Promise<Buffer> {
    let totalBytes = 0;
    for (let index = 0; index < this.held.length || (await this.pull()); index++) {
      totalBytes += this.held[index]!.length;
      if (isEnough(this.held[index]!, totalBytes)) break;
    }
    return Buffer.concat(this.held, totalBytes);
  }

  /** Drops bytes that `peek` has returned. */
  drop(bytes: number): void {
    let left = bytes;
    while (this.held.length > 0 && this.held[0]!.length <= left) left -= this.held.shift()!.length;
    if (left > 0) this.held[0] = this.held[0]!.subarray(left);
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Buffer> {
    while (this.held.length > 0 || (await this.pull())) yield* this.held.splice(0);
  }

  private async pull(): Promise<boolean> {
    if (this.ended) return false;
    const next = await this.source.next();
    if (next.done) this.ended = true;
    else this.held.push(next.value);
    return !this.ended;
  }
}
