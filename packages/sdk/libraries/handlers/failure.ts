import { stringify } from "../../internal.ts";
import { nameOfError } from "./error-name.ts";

/** An error as it is logged, with those of its own fields that are small and plain JSON. */
export interface Failure {
  name: string;
  message: string;
  code?: string | number;
  stack?: string;
  cause?: Failure;
  [field: string]: unknown;
}

/** Together these keep a failure under about 100,000 characters. */
const MAX_TEXT_LENGTH = 8192;
const MAX_STACK_LENGTH = 4096;
const MAX_NAME_LENGTH = 200;
const MAX_FIELDS_LENGTH = 8192;
const MAX_FIELDS = 64;
const MAX_CAUSES = 4;
/** The log refuses JSON that is nested much deeper. */
const MAX_FIELD_BRACKETS = 100;

export function failureOf(thrown: unknown, causesLeft: number = MAX_CAUSES): Failure {
  const { message, code, stack, cause } = Object(thrown) as Record<string, unknown>;
  const failure: Failure = {
    name: clipped(nameOfError(thrown), MAX_NAME_LENGTH),
    message: clipped(typeof message === "string" ? message : textOf(thrown), MAX_TEXT_LENGTH),
    ...fieldsOf(thrown),
  };
  if (typeof code === "string") failure.code = clipped(code, MAX_NAME_LENGTH);
  else if (Number.isFinite(code)) failure.code = code as number;
  if (typeof stack === "string") failure.stack = clipped(stack, MAX_STACK_LENGTH);
  if (cause !== undefined && cause !== null && causesLeft > 0) failure.cause = failureOf(cause, causesLeft - 1);
  return failure;
}

function fieldsOf(thrown: unknown): Record<string, unknown> {
  const fields: Record<string, unknown> = {};
  if (typeof thrown !== "object" || thrown === null || Symbol.iterator in thrown) return fields;
  let leftLength = MAX_FIELDS_LENGTH;
  for (const name of Object.keys(thrown).slice(0, MAX_FIELDS)) {
    if (name in Error.prototype || ["code", "stack", "cause"].includes(name)) continue;
    const text = plainTextOf(thrown, name);
    if (text === undefined || name.length + text.length > leftLength) continue;
    leftLength -= name.length + text.length;
    fields[name] = JSON.parse(text);
  }
  return fields;
}

function plainTextOf(object: object, name: string): string | undefined {
  try {
    const text = stringify(name, Reflect.get(object, name));
    return text.split(/[[{]/, MAX_FIELD_BRACKETS + 1).length > MAX_FIELD_BRACKETS ? undefined : text;
  } catch {
    return undefined;
  }
}

function textOf(thrown: unknown): string {
  try {
    return typeof thrown === "object" ? JSON.stringify(thrown) : String(thrown as string);
  } catch {
    return "something was thrown that cannot be written as text";
  }
}

function clipped(text: string, length: number): string {
  return text.slice(0, length).toWellFormed();
}
