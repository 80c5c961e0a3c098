/** Exponential back-off: the first pause, which doubles after each further failure, and the longest. */
export interface Backoff {
  backoffMs: number;
  maxBackoffMs: number;
}

/** The pause after this many failures in a row, counted from 1. */
export function retryDelayMs({ backoffMs, maxBackoffMs }: Backoff, failures: number): number {
  return Math.min(backoffMs * 2 ** Math.min(failures - 1, 31), maxBackoffMs);
}
