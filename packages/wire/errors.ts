/** Every error code with its HTTP status. The server, the SDK and the docs all draw on this one list. */
export const ERROR_STATUS = {
  invalid: 400,
  unauthenticated: 401,
  forbidden: 403,
  not_found: 404,
  condition_failed: 409,
  stale_cursor: 409,
  trimmed: 410,
  too_large: 413,
  idempotency_mismatch: 422,
  quota_exceeded: 429,
  corrupt: 500,
  internal: 500,
  unavailable: 503,
  outcome_unknown: 504,
  disk_full: 507,
} as const;

export type ErrorCode = keyof typeof ERROR_STATUS;

/** Facts that a program may act on. Which are present depends on the code. */
export interface ErrorDetails {
  /** `invalid`, `too_large`: the field at fault. `quota_exceeded`: the quota's name. */
  field?: string;
  /** `too_large`, `quota_exceeded`: the limit that was passed. */
  limit?: number;
  /** `quota_exceeded`: how long to wait before trying again, if waiting helps. */
  retryAfterMs?: number;
  /** The book and tag of the stream that a refusal is about. */
  book?: string;
  tag?: string;
  /** `condition_failed`: the stream's last seq. */
  last?: number;
  /** `trimmed`: the highest seq that a trim removed. */
  floor?: number;
  /** `corrupt`, and `invalid` for a record that its schema refuses: the first and last seq of what cannot be read. */
  seqs?: [number, number];
  /** How far the index had applied the log, where the error came from one. */
  position?: number;
}

/** An error as plain data, which is how it travels and is stored. */
export interface Problem extends ErrorDetails {
  code: ErrorCode;
  message: string;
}

export class WeftlogError extends Error {
  override readonly name: string = "WeftlogError";
  readonly code: ErrorCode;
  readonly details: ErrorDetails;

  constructor(code: ErrorCode, message: string, details: ErrorDetails = {}, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
    this.details = details;
  }

  get status(): number {
    return ERROR_STATUS[this.code];
  }

  static from({ code, message, ...details }: Problem): WeftlogError {
    return new WeftlogError(code, message, details);
  }

  toProblem(): Problem {
    return { code: this.code, message: this.message, ...this.details };
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is WeftlogError {
  return error instanceof WeftlogError && codes.includes(error.code);
}

export function invalid(field: string, reason: string): WeftlogError {
  return new WeftlogError("invalid", `${field} ${reason}`, { field });
}

export function tooLarge(field: string, limit: number, unit: string): WeftlogError {
  return new WeftlogError("too_large", `${field} is over the limit of ${limit} ${unit}`, { field, limit });
}

/** A message may quote what a client sent, which can be of any length. */
const MAX_MESSAGE_CHARACTERS = 4096;

/** An error as a client may see it. Anything but a `WeftlogError` is a bug, whose text is kept from clients. */
export function problemOf(error: unknown): Problem {
  if (!(error instanceof WeftlogError)) {
    return { code: "internal", message: "the server failed unexpectedly; its log has the cause" };
  }
  const problem = error.toProblem();
  if (problem.message.length <= MAX_MESSAGE_CHARACTERS) return problem;
  return { ...problem, message: `${problem.message.slice(0, MAX_MESSAGE_CHARACTERS).toWellFormed()}…` };
}
