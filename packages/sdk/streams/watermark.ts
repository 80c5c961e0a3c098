/**
 * How far event time has come. It is a function of the records read so far, their order and their log times, and of
 * nothing else, so every worker and every replay finds the same. Times are milliseconds since 1970.
 */

/** Plain JSON, stored with a partition's cursor and never changed in place. */
export interface Progress {
  /** `null` until every input has spoken. */
  readonly watermark: number | null;
  /** For each input: its highest event time less the lateness, and the log time of its newest record. */
  readonly inputs: readonly (readonly [reached: number | null, heardAt: number])[];
  readonly isEnded?: true;
}

export interface WatermarkRules {
  /** How many books are waited for. One that runs ahead must not make the records of another late. */
  inputs: number;
  latenessMs: number;
  idleMs: number | undefined;
}

export const NO_PROGRESS: Progress = { watermark: null, inputs: [] };

/** The progress once a record of `input` has been read. */
export function withRecord(
  rules: WatermarkRules,
  before: Progress,
  input: number,
  eventTime: number,
  logTime: number,
): Progress {
  if (before.isEnded) return before;
  const inputs: Progress["inputs"][number][] =
    before.inputs.length > 0 ? before.inputs.slice() : Array.from({ length: rules.inputs }, () => [null, logTime]);
  inputs[input] = [Math.max(inputs[input]![0] ?? -Infinity, eventTime - rules.latenessMs), logTime];
  const watermark = Math.max(watermarkAt(rules, before, logTime), slowest(rules, inputs, logTime));
  return { watermark: watermark === -Infinity ? null : watermark, inputs };
}

export function withEnd(before: Progress): Progress {
  return before.isEnded ? before : { ...before, isEnded: true };
}

export function watermarkOf(progress: Progress): number {
  return progress.isEnded ? Infinity : (progress.watermark ?? -Infinity);
}

/**
 * The watermark at a log time by which no further record had come. It rises with that time, and the next record starts
 * from its own. So a worker that waits through a silence fires only what a replay fires on meeting that record.
 */
export function watermarkAt(rules: WatermarkRules, progress: Progress, logTime: number): number {
  const watermark = watermarkOf(progress);
  if (rules.idleMs === undefined || progress.inputs.length === 0) return watermark;
  const ofActive = slowest(rules, progress.inputs, logTime);
  if (ofActive < Infinity) return Math.max(watermark, ofActive);
  const reached = Math.max(watermark, ...progress.inputs.map((input) => input[0] ?? -Infinity));
  return reached + logTime - Math.max(...progress.inputs.map((input) => input[1]));
}

/** Leaves out the idle inputs. `Infinity` if all are. */
function slowest({ idleMs = Infinity }: WatermarkRules, inputs: Progress["inputs"], logTime: number): number {
  let least = Infinity;
  for (const input of inputs) {
    if (logTime - input[1] < idleMs) least = Math.min(least, input[0] ?? -Infinity);
  }
  return least;
}
