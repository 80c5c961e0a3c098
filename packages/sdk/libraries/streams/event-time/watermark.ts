/**
 * The watermark: how far event time has come. The stored part is a pure function of the records read so far, their
 * order and their log times, so every worker and every replay computes the same. Only a silence takes it further. Times
 * are milliseconds since 1970.
 */

/** Plain JSON, stored with a partition's cursor and never changed in place. */
export interface TimeProgress {
  /** `null` until every input has had a record. */
  readonly watermark: number | null;
  /** For each input: its highest event time minus the lateness, and the log time of its newest record. */
  readonly inputs: readonly (readonly [reached: number | null, heardAt: number])[];
  readonly isEnded?: true;
  /** Absent in format 1. */
  readonly format?: 2;
}

export interface WatermarkRules {
  /** How many books the watermark waits for, so that one which runs ahead does not make another's records late. */
  inputs: number;
  latenessMs: number;
  idleMs: number | undefined;
  /** The `idleMs` in the processor's fixed settings, if it was created in format 1. */
  formerIdleMs?: number | undefined;
}

export const NO_PROGRESS: TimeProgress = { watermark: null, inputs: [] };

/** The progress once a record of `input` has been read. */
export function withRecord(
  rules: WatermarkRules,
  before: TimeProgress,
  input: number,
  eventTime: number,
  logTime: number,
): TimeProgress {
  if (before.isEnded) return before;
  const inputs: TimeProgress["inputs"][number][] =
    before.inputs.length > 0 ? before.inputs.slice() : Array.from({ length: rules.inputs }, () => [null, logTime]);
  // An event cannot have happened after it was logged, so a fast clock must not make the others' records late.
  const reached = Math.min(eventTime, logTime) - rules.latenessMs;
  inputs[input] = [Math.max(inputs[input]![0] ?? -Infinity, reached), logTime];
  // Format 1 counted a gap before a record as silence, and relied on that to keep its fired windows closed.
  const previous = watermarkAt(before.format ? undefined : rules.formerIdleMs, before, logTime);
  const watermark = Math.max(previous, slowest(Infinity, inputs, logTime));
  return { watermark: watermark === -Infinity ? null : watermark, inputs, format: 2 };
}

export function withEnd(before: TimeProgress): TimeProgress {
  return before.isEnded ? before : { ...before, isEnded: true };
}

export function watermarkOf(progress: TimeProgress): number {
  return progress.isEnded ? Infinity : (progress.watermark ?? -Infinity);
}

/** The watermark after a silence that lasted until `logTime`, while the server was up. It rises with `logTime`. */
export function watermarkAt(idleMs: number | undefined, progress: TimeProgress, logTime: number): number {
  const watermark = watermarkOf(progress);
  if (idleMs === undefined || progress.inputs.length === 0) return watermark;
  const ofActive = slowest(idleMs, progress.inputs, logTime);
  if (ofActive < Infinity) return Math.max(watermark, ofActive);
  const reached = Math.max(watermark, ...progress.inputs.map((input) => input[0] ?? -Infinity));
  return reached + logTime - Math.max(...progress.inputs.map((input) => input[1]));
}

/** The log time at which a silence takes the watermark to `eventTime`. It is `Infinity` if no silence does. */
export function silenceReaches(idleMs: number | undefined, progress: TimeProgress, eventTime: number): number {
  if (idleMs === undefined || progress.inputs.length === 0) return Infinity;
  // The watermark jumps as each input falls idle, and follows log time after the last.
  const idleAt = progress.inputs.map((input) => input[1] + idleMs).sort((a, b) => a - b);
  const last = idleAt.at(-1)!;
  return (
    idleAt.find((at) => watermarkAt(idleMs, progress, at) >= eventTime) ??
    last + eventTime - watermarkAt(idleMs, progress, last)
  );
}

/** The least progress among the inputs that are not idle, or `Infinity` if all are. */
function slowest(idleMs: number, inputs: TimeProgress["inputs"], logTime: number): number {
  let least = Infinity;
  for (const input of inputs) {
    if (logTime - input[1] < idleMs) least = Math.min(least, input[0] ?? -Infinity);
  }
  return least;
}
