/** The stream routes, for the OpenAPI description. */
import { type TProperties, Type } from "typebox";
import { choice, TEXT, TIME, whole } from "../contract/schemas.ts";

export interface StreamOperation {
  summary: string;
  query?: TProperties;
  headers?: TProperties;
  body?: object;
  responses: Record<number, { description: string; headers?: TProperties; content?: object }>;
}

const optional = Type.Optional;
const FLAG = optional(choice(["true"]));
const DATA = {
  "application/json": {
    schema: Type.Unknown({ description: "Messages: an array of them, or in a request also one." }),
  },
  "*/*": { schema: Type.String({ format: "binary", description: "Bytes of the stream's content type." }) },
};
const EVENTS = { "text/event-stream": { schema: Type.String({ description: "`data` and `control` events." }) } };
const EXPIRY = { "Stream-TTL": optional(whole()), "Stream-Expires-At": optional(TIME) };
const PRODUCER = { "Producer-Epoch": optional(whole()), "Producer-Seq": optional(whole()) };
const END = { "Stream-Next-Offset": TEXT, "Stream-Closed": FLAG };
const READ_END = { ...END, "Stream-Up-To-Date": FLAG, "Stream-Cursor": TEXT };

export const STREAM_OPERATIONS: Record<string, StreamOperation> = {
  put: {
    summary: "Make a Durable Stream, unless it exists",
    headers: { ...EXPIRY, "Stream-Closed": FLAG },
    body: DATA,
    responses: {
      200: { description: "It was there already", headers: END },
      201: { description: "Made", headers: { ...END, Location: TEXT } },
    },
  },
  post: {
    summary: "Append to a Durable Stream, close it, or both",
    headers: { "Producer-Id": optional(TEXT), ...PRODUCER, "Stream-Seq": optional(TEXT), "Stream-Closed": FLAG },
    body: DATA,
    responses: {
      200: { description: "A producer's append is durable", headers: { ...END, ...PRODUCER } },
      204: { description: "Appended with no producer, closed, or repeated", headers: { ...END, ...PRODUCER } },
    },
  },
  get: {
    summary: "Read a Durable Stream, or follow it",
    query: { offset: optional(TEXT), live: optional(choice(["long-poll", "sse"])), cursor: optional(TEXT) },
    headers: { "If-None-Match": optional(TEXT), "Last-Event-ID": optional(TEXT) },
    responses: {
      200: {
        description: "What follows the offset",
        headers: { ...READ_END, ETag: TEXT },
        content: { ...DATA, ...EVENTS },
      },
      204: { description: "A live read found nothing more", headers: READ_END },
      304: { description: "It has not changed", headers: READ_END },
    },
  },
  head: {
    summary: "Describe a Durable Stream",
    responses: { 200: { description: "OK", headers: { ...END, ...EXPIRY } } },
  },
  delete: { summary: "Delete a Durable Stream", responses: { 204: { description: "Deleted" } } },
};
