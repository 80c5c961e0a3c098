/** The rolling hash of all verdicts, by which indexes check that they agree. It is stored, so no number may change. */
import type { ErrorCode } from "../../wire/errors.ts";
import { eachRefusal } from "../../wire/refusals.ts";
import type { Outcome } from "../../wire/requests.ts";
import type { Decision } from "./log-index.ts";

const OUTCOME_NUMBERS: Record<Outcome, number> = { judged: 0, given_up: 1, early: 2, forgotten: 3 };

const CODE_NUMBERS: Record<ErrorCode, number> = {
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
};

/** `position` is the last seq of the frame that was decided. */
export function hashWith(earlier: number, position: number, decision: Decision): number {
  let hash = mix(earlier, position);
  if (!("judgement" in decision)) {
    return mix(hash, numberOf(("effect" in decision ? decision.effect.problem : decision.problem)?.code));
  }
  const { outcome, first, refusals } = decision.judgement;
  hash = mix(mix(hash, OUTCOME_NUMBERS[outcome]), first);
  eachRefusal(refusals, (append, code) => void (hash = mix(hash, 1000 * append + numberOf(code))));
  return hash;
}

function mix(hash: number, value: number): number {
  return Math.imul((hash ^ (hash >>> 15)) + (value >>> 0), 0x2c1b3c6d) >>> 0;
}

function numberOf(code: ErrorCode | undefined): number {
  return code === undefined ? 0 : CODE_NUMBERS[code];
}
