import { type Failure, failureOf } from "../../handlers/failure.ts";

/** What a failed step, child or invocation throws, also on a replay. It has the logged fields of the original. */
export class FunctionError extends Error {
  readonly [field: string]: unknown;
  override readonly name: string;
  readonly code: string | number | undefined;

  constructor({ name, message, code, stack, cause, ...fields }: Failure) {
    super(message, cause && { cause: new FunctionError(cause) });
    this.name = name;
    this.code = code;
    if (stack !== undefined) this.stack = stack;
    for (const [field, value] of Object.entries(fields)) if (!(field in this)) Object.assign(this, { [field]: value });
  }

  /** Lets a function return the outcomes of `Promise.allSettled`, which hold such errors. */
  toJSON(): Failure {
    return failureOf(this);
  }
}

/** What an interrupted call throws, and the error of a cancelled invocation. */
export const CANCELLED: Failure = {
  name: "CancelledError",
  message: "the invocation was cancelled",
  code: "cancelled",
};
