import type { TProperties } from "typebox";
import { invalid } from "../../../packages/wire/errors.ts";
import { validateFields, fieldIn } from "../contract/validation.ts";

/** Each parameter's values, in the order given. */
export type UrlQuery = Map<string, string[]>;

/** Replaces Fastify's parser, which passes a bad escape through as text and so would silently name another tag. */
export function parseQuery(url: string): UrlQuery {
  const query: UrlQuery = new Map();
  const start = url.indexOf("?");
  if (start < 0) return query;
  for (const pair of url.slice(start + 1).split("&")) {
    if (pair === "") continue;
    const equals = pair.includes("=") ? pair.indexOf("=") : pair.length;
    const name = decode(pair.slice(0, equals), "query");
    const values = query.get(name) ?? [];
    values.push(decode(pair.slice(equals + 1), fieldIn("", name)));
    query.set(name, values);
  }
  return query;
}

function decode(text: string, field: string): string {
  try {
    return decodeURIComponent(text.replaceAll("+", " "));
  } catch {
    throw invalid(field, "must be percent-encoded UTF-8");
  }
}

/** Converts each parameter to the type of its schema, and checks it. */
export function typedQuery(query: UrlQuery, fields: TProperties): Record<string, unknown> {
  const typed: Record<string, unknown> = {};
  for (const [name, values] of query) {
    if (!Object.hasOwn(fields, name)) throw invalid(fieldIn("", name), "is not a known query parameter");
    const { type } = fields[name] as { type: string };
    if (type !== "array" && values.length > 1) throw invalid(name, "must not be given twice");
    typed[name] = type === "array" ? values : typedValue(values[0]!, type);
  }
  validateFields(fields, typed, "query");
  return typed;
}

/** Converts only plain forms, and not `1e3` or `0x10`. Anything else stays text, which the schema then refuses. */
function typedValue(text: string, type: string): unknown {
  if (type === "integer" && /^\d+$/.test(text)) return Number(text);
  if (type === "number" && /^\d+(\.\d+)?$/.test(text)) return Number(text);
  if (type === "boolean" && (text === "true" || text === "false")) return text === "true";
  return text;
}
