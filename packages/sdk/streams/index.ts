export type { RetryOptions } from "../bookkeeping/backoff.ts";
