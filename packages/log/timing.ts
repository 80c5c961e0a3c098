/** Timeouts, which all roles of a cluster should share. They decide when a role tries something, and never safety. */
export interface Timing {
  /** Silence after which a process counts as failed. */
  detectMs: number;
  heartbeatMs: number;
  /** How long a request waits before its first repeat. */
  retryMs: number;
  /** How long an append or a read may wait inside a gateway before it fails. */
  giveUpMs: number;
  /** A gateway stops serving once its index has not caught up with a leader for this long. */
  outOfTouchMs: number;
  /** An open segment is sealed once no cut has ordered any of its batches for this long. */
  idleSegmentMs: number;
  /** How long a server may be away before its copies are made again elsewhere. */
  absenceMs: number;
}

export const DEFAULT_DETECT_MS: number = 1000;

/** For a single process. No role there can fail on its own, so silence means a stall, and nobody is suspected. */
export function timingAlone(): Timing {
  return { ...timingFor(), detectMs: Infinity, absenceMs: Infinity, outOfTouchMs: Infinity };
}

export function timingFor(detectMs: number = DEFAULT_DETECT_MS, absenceMs: number = 10 * detectMs): Timing {
  return {
    detectMs,
    heartbeatMs: detectMs / 10,
    retryMs: detectMs / 5,
    giveUpMs: Math.max(10_000, 3 * detectMs),
    outOfTouchMs: Math.max(30_000, 10 * detectMs),
    idleSegmentMs: 600_000,
    absenceMs,
  };
}
