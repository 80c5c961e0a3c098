import { expect, test } from "vitest";
import { packRefusals } from "../../wire/refusals.ts";
import { hashWith } from "./verdict-hash.ts";

const CODES = [
  "condition_failed",
  "corrupt",
  "disk_full",
  "forbidden",
  "idempotency_mismatch",
  "internal",
  "invalid",
  "not_found",
  "outcome_unknown",
  "quota_exceeded",
  "stale_cursor",
  "too_large",
  "trimmed",
  "unauthenticated",
  "unavailable",
];
/** Those that one append of a frame can get. */
const OF_APPENDS = ["invalid", "forbidden", "not_found", "condition_failed", "trimmed", "too_large", "quota_exceeded"];

test("every kind of decision hashes as in format 1", () => {
  const problems = CODES.map((code) => ({ code, message: "" }));
  const refusals = packRefusals(OF_APPENDS.map((code, append) => ({ append, problem: { code, message: "" } })));
  let hash = 0;
  for (const problem of problems) hash = hashWith(hashWith(hash, 2 ** 40, { problem }), 1, { effect: { problem } });
  hash = hashWith(hash, 2, { effect: {} });
  for (const outcome of ["judged", "given_up", "early", "forgotten"])
    hash = hashWith(hash, 3, { judgement: { outcome, first: 7, time: 0, refusals } });
  expect(hash).toBe(1702897976);
});
