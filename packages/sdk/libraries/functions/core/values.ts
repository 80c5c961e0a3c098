import { JsonText } from "../../../index.ts";
import { checkName, MAX_DATA_BYTES, stringify } from "../../../internal.ts";
import { checkBytes } from "../../bookkeeping/checks.ts";

/** These limits leave space for the record's other fields, and for a tag's prefix. */
const MAX_VALUE_BYTES = MAX_DATA_BYTES - 8192;
const MAX_LABEL_BYTES = 200;

export function checkLabel(field: string, label: unknown): asserts label is string {
  checkName("label", field, label);
  checkBytes(field, label, MAX_LABEL_BYTES);
}

/** A copy of a value as a replay will see it. An array may hold `undefined`, as from `Promise.all` of void steps. */
export function asLogged(field: string, value: unknown): unknown {
  if (value === undefined) return undefined;
  const text = stringify(field, value instanceof JsonText ? JSON.parse(value.text) : value, true);
  checkBytes(field, text, MAX_VALUE_BYTES);
  return JSON.parse(text);
}

/** The JSON text of a logged value, with its fields sorted. */
export function canonicalText(value: unknown): string {
  if (typeof value !== "object" || value === null) return JSON.stringify(value) ?? "";
  if (Array.isArray(value)) return `[${value.map(canonicalText).join()}]`;
  const fields = Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1));
  return `{${fields.map(([name, field]) => `${JSON.stringify(name)}:${canonicalText(field)}`).join()}}`;
}

/** A hash of the input, to catch an id reused by mistake. It need not be secure: a forger could write the book. */
export function inputDigestOf(text: string): string {
  let high = 1;
  let low = 1;
  for (let at = 0; at < text.length; at++) {
    high = (high * 65_599 + text.charCodeAt(at)) % 4_294_967_291;
    low = (low * 92_821 + text.charCodeAt(at)) % 4_294_967_279;
  }
  return `${high.toString(16)}-${low.toString(16)}`;
}
