/** A book's schema: the part of the Standard Schema interface that validation needs, and the errors it leads to. */
import { invalid, WeftlogError } from "../../wire/errors.ts";

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

export type Validation<Output> =
  | { readonly value: Output; readonly issues?: undefined }
  | { readonly issues: readonly Issue[] };

/** Any Standard Schema, such as zod's, Valibot's or ArkType's. */
export interface Schema<Input = unknown, Output = Input> {
  readonly "~standard": {
    readonly validate: (value: unknown) => Validation<Output> | Promise<Validation<Output>>;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
  };
}

const ISSUES_SHOWN = 5;

export function checkSchema(schema: Schema<unknown, unknown>): void {
  if (typeof schema?.["~standard"]?.validate === "function") return;
  throw invalid("schema", "must be a Standard Schema, such as zod's");
}

/** An exception from the schema counts as a validation issue, so that it too is reported with its record. */
export function validate<Output>(
  schema: Schema<unknown, Output>,
  value: unknown,
): Validation<Output> | Promise<Validation<Output>> {
  try {
    const validation = schema["~standard"].validate(value);
    return validation instanceof Promise ? validation.catch(asIssue) : validation;
  } catch (error) {
    return asIssue(error);
  }
}

/** Validates each value. The result is a promise only if the schema is asynchronous. */
export function validateAll<Output>(
  schema: Schema<unknown, Output>,
  values: unknown[],
): Validation<Output>[] | Promise<Validation<Output>[]> {
  const validations = values.map((value) => validate(schema, value));
  if (!validations.some((each) => each instanceof Promise)) return validations as Validation<Output>[];
  return Promise.all(validations.map(async (each) => each));
}

/** Replaces a stored record's data with the schema's output, or throws if the schema refused it. */
export function withOutput<Read extends { book: string; seq: number; data: unknown }>(
  record: Read,
  validation: Validation<Read["data"]>,
): Read {
  if (validation.issues) throw refusedRecord(record, validation.issues);
  record.data = validation.value;
  return record;
}

export function refusedAppend(book: string, field: string, issues: readonly Issue[]): WeftlogError {
  const message = `${field} does not fit the schema of book ${JSON.stringify(book)}: ${textOf(issues)}`;
  return new WeftlogError("invalid", message, { field, book }, { cause: issues });
}

export function refusedRecord({ book, seq }: { book: string; seq: number }, issues: readonly Issue[]): WeftlogError {
  const message =
    `the record at seq ${seq} of book ${JSON.stringify(book)} does not fit the schema: ${textOf(issues)}. ` +
    `Widen the schema, read on past that seq, or give a group or processor a deadLetter`;
  return new WeftlogError("invalid", message, { field: "data", book, seqs: [seq, seq] }, { cause: issues });
}

function asIssue(error: unknown): Validation<never> {
  return { issues: [{ message: error instanceof Error ? error.message : "the schema threw" }] };
}

function textOf(issues: readonly Issue[]): string {
  const shown = issues.slice(0, ISSUES_SHOWN).map(({ message, path = [] }) => {
    const keys = path.map((part) => String(typeof part === "object" ? part.key : part));
    return keys.length === 0 ? message : `${JSON.stringify(keys.join("."))}: ${message}`;
  });
  return shown.join("; ") + (issues.length > ISSUES_SHOWN ? `; and ${issues.length - ISSUES_SHOWN} more` : "");
}
