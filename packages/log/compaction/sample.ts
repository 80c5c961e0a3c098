import type { Stored } from "../ports.ts";

/** A file's dead share is then known to within about 5 points, and far better where its oldest values die first. */
const PICKS = 100;
/** Series, number, bytes and weight. */
const COLUMNS = 4;

export interface Sampled extends Stored {
  /** How many of the file's bytes it stands for. */
  weight: number;
}

/**
 * The values at about a hundred places of a file, one by chance in each hundredth of its bytes. Judging them costs the same
 * however many values the file has. It is kept for as long as the file is, so it is packed into numbers.
 */
export class Sample {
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

  /** To be given all the file's values, in order. */
  offer({ series, number, bytes, isSuperseded }: Stored): void {
    const before = this.strides;
    this.seenBytes += bytes;
    while (this.nextPlace < this.seenBytes) this.nextPlace = (++this.strides + this.random()) * this.strideBytes;
    if (this.strides === before) return;
    this.rows.push(series, number, isSuperseded ? -bytes : bytes, (this.strides - before) * this.strideBytes);
  }

  /** In steps, each within one series. */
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
