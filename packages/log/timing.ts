/** Time limits that all roles of a cluster should share. They decide who tries what when, never what is true. */
export interface Timing {
  /** Silence after which a process counts as failed. */
  detectMs: number;
  heartbeatMs: number;
  /** How long a request waits before its first repeat. */
  retryMs: number;
  /** How long an append or a read may wait inside a gateway before it fails. */
  giveUpMs: number;
  /** A gateway that has not been level with a leader for this long stops serving. */
  outOfTouchMs: number;
  /** An open segment that has not moved for this long is sealed. */
  idleSegmentMs: number;
  /** How long a server may be away before its copies are made again elsewhere. */
  absenceMs: number;
}

export const DEFAULT_DETECT_MS: number = 1000;

/** Within one process nobody fails alone, so silence only ever means a stall. */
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
