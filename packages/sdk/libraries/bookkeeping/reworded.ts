import { WeftlogError } from "../../index.ts";

/** An error with a new message, and the code and details of its cause. Any other kind of cause is `internal`. */
export function reworded(cause: unknown, message: string): WeftlogError {
  const { code, details } = cause instanceof WeftlogError ? cause : { code: "internal" as const, details: {} };
  return new WeftlogError(code, message, details, { cause });
}
