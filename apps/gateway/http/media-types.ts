import type { IncomingMessage } from "node:http";
import { invalid } from "../../../packages/wire/errors.ts";

export const JSON_TYPE: string = "application/json";
export const JSON_REPLY_TYPE: string = `${JSON_TYPE}; charset=utf-8`;
export const LINES_TYPE: string = "application/x-ndjson";
export const EVENTS_TYPE: string = "text/event-stream";
export const PROBLEM_TYPE: string = "application/problem+json";

/** Includes the defaults of curl and fetch. That invites no cross-site forgery, since no cookie is a credential. */
const TAKEN_AS_JSON = new Set(["", JSON_TYPE, "application/x-www-form-urlencoded", "text/plain"]);

/** The body's media type. Throws unless it is one of `accepted`. */
export function mediaTypeOf({ headers }: IncomingMessage, accepted: readonly string[]): string {
  if (headers["content-type"] === JSON_TYPE && accepted.includes(JSON_TYPE)) return JSON_TYPE;
  const declared = (headers["content-type"] ?? "").split(";", 1)[0]!.trim().toLowerCase();
  const type = TAKEN_AS_JSON.has(declared) || declared.endsWith("+json") ? JSON_TYPE : declared;
  if (!accepted.includes(type)) throw invalid("Content-Type", `must be ${accepted.join(" or ")}`);
  return type;
}

/** Whether an `Accept` header names server-sent events, and does not rate JSON above them. */
export function prefersEvents(accept: string = ""): boolean {
  const qualities = new Map<string, number>();
  for (const range of accept.toLowerCase().split(",")) {
    const [type, ...parameters] = range.split(";").map((part) => part.trim());
    qualities.set(type!, Number(parameters.find((parameter) => parameter.startsWith("q="))?.slice(2) ?? 1));
  }
  const events = qualities.get(EVENTS_TYPE) ?? 0;
  return events > 0 && events >= (qualities.get(JSON_TYPE) ?? 0);
}
