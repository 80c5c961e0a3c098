import { invalid, WeftlogError } from "../../wire/errors.ts";

/**
 * The JSON text of a value. Throws if JSON would lose part of it, as with `NaN` or a `Map`. With `allowsUndefined`, an
 * array may hold `undefined`, which becomes `null`.
 */
export function stringify(field: string, data: unknown, allowsUndefined: boolean = false): string {
  if (Number.isFinite(data)) return String(data);
  try {
    const text: string | undefined = JSON.stringify(data);
    if (text === undefined) throw notJson(field, typeof data);
    checkNothingLost(field, data, allowsUndefined);
    return text;
  } catch (cause) {
    if (cause instanceof WeftlogError) throw cause;
    const reason = cause instanceof Error ? cause.message : String(cause);
    throw new WeftlogError("invalid", `${field} cannot be written as JSON: ${reason}`, { field }, { cause });
  }
}

/** Throws on values that `JSON.stringify` silently turns into `null` or `{}`. That has already refused cycles. */
function checkNothingLost(field: string, value: unknown, allowsUndefined: boolean): void {
  if (typeof value === "string" || typeof value === "boolean" || value === null) return;
  if (typeof value === "number") {
    if (!Number.isFinite(value)) throw notJson(field, String(value));
  } else if (Array.isArray(value)) {
    for (const item of value)
      if (item !== undefined || !allowsUndefined) checkNothingLost(field, item, allowsUndefined);
  } else if (typeof value === "object") {
    checkObject(field, value as Record<string, unknown>, allowsUndefined);
  } else if (typeof value !== "bigint") {
    throw notJson(field, typeof value);
  }
}

function checkObject(field: string, object: Record<string, unknown>, allowsUndefined: boolean): void {
  if (object.constructor !== Object) {
    if (ArrayBuffer.isView(object)) throw notJson(field, "bytes inside a value");
    if (object instanceof Date && Number.isNaN(object.getTime())) throw notJson(field, "an invalid date");
    const kind = Object.prototype.toString.call(object).slice("[object ".length, -1);
    if (kind !== "Object" && typeof object.toJSON !== "function") throw notJson(field, `an object of type ${kind}`);
  }
  if (typeof object.toJSON === "function") return;
  for (const name in object) {
    const value = object[name];
    if (value !== undefined && typeof value !== "string" && Object.hasOwn(object, name))
      checkNothingLost(field, value, allowsUndefined);
  }
}

function notJson(field: string, what: string): WeftlogError {
  return invalid(field, `cannot be written as JSON, which has no place for ${what}`);
}
