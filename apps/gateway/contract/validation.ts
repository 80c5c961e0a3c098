/** Checks a request against a schema of `schemas.ts`, and names the field at fault. */
import type { TProperties, TSchema } from "typebox";
import { Compile, type Validator } from "typebox/compile";
import type { TLocalizedValidationError } from "typebox/error";
import { Errors } from "typebox/value";
import { invalid, tooLarge, type WeftlogError } from "../../../packages/wire/errors.ts";
import { ALL_TENANTS, type ReadRequest } from "../../../packages/wire/requests.ts";
import { closed, LATEST_FIELDS, READ_FIELDS } from "./schemas.ts";

const MAX_ECHOED_CHARACTERS = 64;

export function checkRead(value: unknown): ReadRequest {
  const request = value as ReadRequest;
  validateFields(request?.latest ? LATEST_FIELDS : READ_FIELDS, value, "request");
  if (request.onlyAux && request.aux === undefined) throw invalid("onlyAux", "needs aux, the name of the value");
  if (request.trimsAfter !== undefined && (request.direction === "backward" || request.onTrimmed === "skip")) {
    throw invalid("trimsAfter", "goes only with a forward read that fails on a trim");
  }
  if (request.direction === "backward" && request.waitMs) throw invalid("direction", "must be forward to wait");
  if (request.across !== undefined) checkAcross(request);
  return request;
}

function checkAcross({ tenant, aux, onTrimmed, trimsAfter }: ReadRequest): void {
  if (tenant !== ALL_TENANTS) throw invalid("tenant", `must be "${ALL_TENANTS}" in a read across tenants`);
  if (aux !== undefined) throw invalid("aux", "does not go with a read across tenants");
  if (onTrimmed === "fail" || trimsAfter !== undefined) {
    const reason = "does not go with a read across tenants, which one tenant's trim must not stop";
    throw invalid(trimsAfter === undefined ? "onTrimmed" : "trimsAfter", reason);
  }
}

const validators: WeakMap<TProperties | TSchema, Validator> = new WeakMap();

/** Throws unless `value` is an object of these fields and no others. `name` is what an error calls the whole value. */
export function validateFields(fields: TProperties, value: unknown, name: string): void {
  let validator = validators.get(fields);
  if (validator === undefined) validators.set(fields, (validator = Compile(closed(fields))));
  if (!validator.Check(value)) throw firstFault(closed(fields), value, "", name);
}

/** The schema is compiled, since a list may have tens of thousands of items. */
function fits(schema: TSchema, value: unknown): boolean {
  if (!validators.has(schema)) validators.set(schema, Compile(schema));
  return validators.get(schema)!.Check(value);
}

/** The parts of a schema that say what a container holds. */
interface Container {
  properties?: TProperties;
  additionalProperties?: boolean;
  items?: TSchema;
  maxItems?: number;
}

/** Descends to the first bad value. Given the whole request, TypeBox would build an error for every bad value. */
function firstFault(schema: TSchema, value: unknown, path: string, name: string): WeftlogError {
  const { properties, additionalProperties, items, maxItems = Infinity } = schema as Container;
  if (Array.isArray(value) && items !== undefined) {
    if (value.length > maxItems) return tooLarge(path, maxItems, "items");
    const at = value.findIndex((item) => !fits(items, item));
    if (at >= 0) return firstFault(items, value[at], `${path}[${at}]`, name);
  } else if (typeof value === "object" && value !== null && !Array.isArray(value) && properties !== undefined) {
    for (const [field, item] of Object.entries(value)) {
      const known = Object.hasOwn(properties, field) ? properties[field] : undefined;
      if (known === undefined && additionalProperties === false) return unknownField(path, field);
      if (known && item !== undefined && !fits(known, item)) return firstFault(known, item, fieldIn(path, field), name);
    }
  }
  const [fault] = Errors(schema, value);
  return fault === undefined ? invalid(path || name, "has the wrong shape") : explain(fault, path, name);
}

export function unknownField(parent: string, name: string): WeftlogError {
  return invalid(fieldIn(parent, name), "is not a known field");
}

/** A field's path, for an error's text. The name comes from the client, so it is shortened and made printable. */
export function fieldIn(parent: string, name: string): string {
  const shown = name.length > MAX_ECHOED_CHARACTERS ? `${name.slice(0, MAX_ECHOED_CHARACTERS)}…` : name;
  const printable = shown.toWellFormed().replaceAll(/\p{Cc}/gu, "\ufffd") || '""';
  return parent === "" ? printable : `${parent}.${printable}`;
}

function explain(fault: TLocalizedValidationError, path: string, name: string): WeftlogError {
  const field = path || name;
  switch (fault.keyword) {
    case "required":
      return invalid(fieldIn(path, fault.params.requiredProperties[0]!), "is required");
    case "enum":
      return invalid(field, `must be one of ${fault.params.allowedValues.join(", ")}`);
    case "format":
    case "pattern":
      return invalid(field, "must be an RFC 3339 time, such as 2030-01-31T12:00:00Z");
    case "type":
      return invalid(field, `must be of type ${[fault.params.type].flat().join(" or ")}`);
    default:
      return invalid(field, fault.message);
  }
}
