/** An error as it is logged. */
export interface Failure {
  name: string;
  message: string;
  code?: string | number;
}

const MAX_TEXT_LENGTH = 8192;

/** What a failed step, child or invocation throws, the first time as on a replay. It has the original's `name`. */
export class FunctionError extends Error {
  override readonly name: string;
  readonly code: string | number | undefined;

  constructor({ name, message, code }: Failure) {
    super(message);
    this.name = name;
    this.code = code;
  }
}

export function failureOf(thrown: unknown): Failure {
  const { name, message, code } = Object(thrown) as Partial<Record<keyof Failure, unknown>>;
  const failure: Failure = {
    name: typeof name === "string" ? clipped(name) : "Error",
    message: clipped(typeof message === "string" ? message : textOf(thrown)),
  };
  if (typeof code === "string") failure.code = clipped(code);
  else if (Number.isFinite(code)) failure.code = code as number;
  return failure;
}

function textOf(thrown: unknown): string {
  try {
    return typeof thrown === "object" ? JSON.stringify(thrown) : String(thrown as string);
  } catch {
    return "something was thrown that cannot be written as text";
  }
}

function clipped(text: string): string {
  return text.slice(0, MAX_TEXT_LENGTH).toWellFormed();
}
