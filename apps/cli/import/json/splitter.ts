import { MAX_DATA_BYTES } from "../../../../packages/wire/limits.ts";
import { LineCounter } from "../input/line-counter.ts";
import { rowTooLong, collectRun } from "../input/row.ts";

/** The text of one row. */
export interface RowText {
  line: number;
  bytes: Buffer;
}

/** Cuts a text into rows as its chunks arrive. Each byte is looked at once, and at most one row is held. */
export abstract class JsonSplitter {
  protected readonly lines: LineCounter = new LineCounter();
  /** The line on which the open row began, or 0 between rows. */
  protected openLine: number = 0;
  /** What to tell the user when a row passes the limit. */
  protected abstract readonly adviceOnLength: string;
  private chunk: Buffer = Buffer.alloc(0);
  private start: number = 0;
  private earlier: Buffer[] = [];
  private earlierBytes: number = 0;
  private texts: RowText[] = [];

  /** Adds the rows that end in `chunk` to `pieces`. No chunk marks the end of the text. */
  private split(chunk: Buffer | undefined, texts: RowText[]): void {
    this.texts = texts;
    this.chunk = chunk ?? Buffer.alloc(0);
    this.start = 0;
    if (!chunk) return this.finish();
    for (let at = 0; at < chunk.length; at++) {
      this.step(chunk[at]!, at);
      this.lines.step(chunk[at]!);
    }
    if (this.openLine === 0) return;
    this.earlierBytes = this.lengthTo(chunk.length);
    this.earlier.push(chunk.subarray(this.start));
  }

  async *splitAll(text: AsyncIterable<Buffer>): AsyncGenerator<RowText[]> {
    for await (const chunk of text) yield* collectRun<RowText>((texts) => this.split(chunk, texts));
    yield* collectRun<RowText>((texts) => this.split(undefined, texts));
  }

  protected abstract step(byte: number, at: number): void;

  /** Closes the last row at 0, or throws if the text may not end here. */
  protected abstract finish(): void;

  protected open(at: number): void {
    this.openLine = this.lines.line;
    this.start = at;
  }

  protected close(end: number): void {
    const length = this.lengthTo(end);
    const last = this.chunk.subarray(this.start, end);
    this.texts.push({
      line: this.openLine,
      bytes: length === last.length ? last : Buffer.concat([...this.earlier, last]),
    });
    if (this.earlier.length > 0) this.earlier = [];
    this.earlierBytes = 0;
    this.openLine = 0;
  }

  private lengthTo(end: number): number {
    const length = this.earlierBytes + end - this.start;
    if (length > MAX_DATA_BYTES) throw rowTooLong(this.openLine, this.adviceOnLength);
    return length;
  }
}
