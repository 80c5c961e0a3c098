import type { StoredValue } from "../ports.ts";

/** With this many, a file's dead share is known within about 5 points; far better if its oldest values die first. */
const PICKS = 100;
/** Series, number, bytes and weight. */
const COLUMNS = 4;

export interface Sampled extends StoredValue {
  /** How many of the file's bytes it stands for. */
  weight: number;
}

/**
 * A stratified sample of a file: the value at one random byte in each hundredth of it. Judging the sample costs the
 * same however many values the file has. It is kept for as long as the file is, so it is packed into numbers.
 */
export class FileSample {
  private readonly strideBytes: number;
  private readonly random: () => number;
  private readonly rows: number[] = [];
  private seenBytes: number = 0;
  private strides: number = 0;
  private nextPlace: number;

  constructor(fileBytes: number, random: () => number) {
    this.strideBytes = fileBytes / PICKS;
    this.random = random;
    this.nextPlace = random() * this.strideBytes;
  }

  /** Must be called for each of the file's values, in order. */
  offer({ series, number, bytes, isSuperseded }: StoredValue): void {
    const before = this.strides;
    this.seenBytes += bytes;
    while (this.nextPlace < this.seenBytes) this.nextPlace = (++this.strides + this.random()) * this.strideBytes;
    if (this.strides === before) return;
    this.rows.push(series, number, isSuperseded ? -bytes : bytes, (this.strides - before) * this.strideBytes);
  }

  /** The sampled values, grouped by series. */
  steps(): Sampled[][] {
    const steps: Sampled[][] = [];
    for (let at = 0; at < this.rows.length; at += COLUMNS) {
      const [series = 0, number = 0, bytes = 0, weight = 0] = this.rows.slice(at, at + COLUMNS);
      if (steps.at(-1)?.[0]!.series !== series) steps.push([]);
      steps.at(-1)!.push({ series, number, bytes: Math.abs(bytes), isSuperseded: bytes < 0, weight });
    }
    return steps;
  }
}
