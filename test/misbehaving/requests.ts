/** Every request that a tenant's token can send, in its plain form and in its extreme ones. */
import { hash } from "node:crypto";
import { gzipSync } from "node:zlib";
import { CALLS } from "../../apps/gateway/calls/calls.ts";
import { closed, READ_FIELDS } from "../../apps/gateway/contract/schemas.ts";
import { ByteWriter, utf8 } from "../../packages/wire/bytes.ts";
import { FrameBuilder } from "../../packages/wire/frame.ts";
import { MAX_APPEND_RECORDS, MAX_APPEND_TAGS, MAX_FRAME_CONDITIONS } from "../../packages/wire/limits.ts";
import { CLIENT_TYPES, type ClientMessage, encodeClientMessage } from "../../packages/wire/socket.ts";
import { type Extreme, extremes, type Names, oversized, plain, type Schema } from "./extremes.ts";
import { TENANT, TO_CHANGE, TO_READ, TO_REMOVE } from "./tenants.ts";

export interface Request {
  /** The route, the call or the type of message. */
  kind: string;
  /** "plain" for the smallest that is valid. */
  form: string;
  via: "http" | "socket";
  /** All that goes over the connection for it. A socket message has id 0, and `count` tells apart its repeats. */
  bytes(count: number): Uint8Array;
}

interface Operation {
  parameters?: { name: string; in: string; schema: Schema }[];
  requestBody?: { content: Record<string, { schema?: Schema }> };
  responses: Record<string, { content?: Record<string, unknown> }>;
}

/** OpenAPI's `paths`, with references resolved. */
export type Paths = Record<string, Record<string, Operation>>;

const [JSON_TYPE, EVENTS_TYPE] = ["application/json", "text/event-stream"];
const MOST_BYTES = 8_000_000;
const CALL_BYTES = 250_000;
const URL_BYTES = 60_000;

export function httpRequests(paths: Paths, token: string): Request[] {
  return Object.entries(paths).flatMap(([path, operations]) =>
    Object.entries(operations)
      .filter(([method]) => method !== "parameters")
      .flatMap(([method, operation]) => formsOfRoute(method.toUpperCase(), path, operation, token)),
  );
}

interface Parts {
  /** As a JSON object. */
  query?: string | undefined;
  body?: () => string | Buffer;
  headers?: Record<string, string>;
}

function formsOfRoute(method: string, template: string, operation: Operation, token: string): Request[] {
  const removes = method === "DELETE" || /\/(trim|erase)$/.test(template);
  const names = removes ? TO_REMOVE : method === "GET" || method === "HEAD" ? TO_READ : TO_CHANGE;
  const forms = [...Object.entries(queryForms(operation, names)), ...Object.entries(bodyForms(operation, names))];
  const schema = operation.requestBody && (operation.requestBody.content[JSON_TYPE]?.schema ?? {});
  return forms.map(([form, parts]) => ({
    kind: `${method} ${template}`,
    form,
    via: "http",
    bytes(count) {
      const body = Buffer.from(parts.body?.() ?? (schema ? plain(schema, "body", names) : ""));
      const unique = hash("sha256", `${method} ${template} ${form} ${count}`).slice(0, 16);
      const headers = {
        Host: "localhost",
        Authorization: `Bearer ${token}`,
        "Content-Length": body.length,
        "Content-Type": JSON_TYPE,
        "Idempotency-Key": unique,
        ...parts.headers,
      };
      // What is made needs a new name each time, and a stream takes only its own type of content.
      const own: Names = names === TO_CHANGE ? { id: unique } : {};
      if (method === "PUT") own.path = unique;
      else if (headers["Content-Type"] === "text/plain") own.path = "text";
      const path = template.replaceAll(/\{(\w+)\}/g, (_, name: string) => own[name] ?? names[name] ?? "x");
      const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
      return Buffer.concat([
        Buffer.from(`${method} ${path}${queryOf(parts.query)} HTTP/1.1\r\n${lines.join("")}\r\n`),
        body,
      ]);
    },
  }));
}

function queryForms({ parameters = [], responses }: Operation, names: Names): Record<string, Parts> {
  const inQuery = parameters.filter((parameter) => parameter.in === "query");
  const properties = Object.fromEntries(inQuery.map(({ name, schema }) => [name, schema]));
  const schema = { type: "object", properties, required: "offset" in properties ? ["offset"] : [] };
  const forms: Record<string, Parts> = { plain: {} };
  for (const { name, text } of inQuery.length > 0 ? extremes(schema, "query", names, URL_BYTES / 2) : []) {
    forms[`?${name}`] = { query: text(0) };
  }
  if ("limit" in properties) {
    forms["all that it gives"] = {
      query: JSON.stringify({ limit: 10_000, ...("hidden" in properties && { hidden: true }) }),
    };
  }
  if (JSON.stringify(responses).includes(EVENTS_TYPE)) {
    forms.events = {
      query: "live" in properties ? '{"live":"sse","offset":"-1"}' : undefined,
      headers: { Accept: EVENTS_TYPE },
    };
  }
  return forms;
}

function bodyForms({ requestBody }: Operation, names: Names): Record<string, Parts> {
  if (requestBody === undefined) return {};
  const { [JSON_TYPE]: { schema = {} } = {}, ...otherTypes } = requestBody.content;
  const fields = schema.properties ?? {};
  const takesData = schema.properties === undefined || "records" in fields || "data" in fields;
  const bytes = takesData ? MOST_BYTES : CALL_BYTES;
  const forms: Record<string, Parts> = {};
  for (const { name, text } of [...extremes(schema, "body", names, bytes), ...oversized(schema, names, bytes)]) {
    forms[name] = { body: () => text(0) };
  }
  if (!takesData) return forms;
  const tiny = (): string => `[${"0,".repeat(MOST_BYTES / 2)}0]`;
  forms["millions of items"] = { body: tiny };
  forms["millions of items, gzipped"] = { body: () => gzipSync(tiny()), headers: { "Content-Encoding": "gzip" } };
  for (const type of Object.keys(otherTypes).map((each) => each.replace("*/*", "text/plain"))) {
    forms[`blank lines as ${type}`] = { body: () => `${"\n".repeat(MOST_BYTES)}0`, headers: { "Content-Type": type } };
  }
  return forms;
}

function queryOf(json: string = "{}"): string {
  const fields = Object.entries(JSON.parse(json) as Record<string, string | string[]>);
  const pairs = fields.flatMap(([name, value]) => [value].flat().map((item) => `${name}=${encodeURIComponent(item)}`));
  return pairs.length === 0 ? "" : `?${pairs.join("&")}`;
}

type Forms = Omit<Request, "via">[];

/** The compiler, and a test, notice a type of message that has no row. */
export const SOCKET_FORMS: Record<ClientMessage["type"], () => Forms> = {
  hello: () => [{ kind: "hello", form: "plain", bytes: () => message("hello", '{"version":2,"token":"x"}') }],
  ping: () => [{ kind: "ping", form: "plain", bytes: () => message("ping", "{}") }],
  cancel: () => [{ kind: "cancel", form: "plain", bytes: () => message("cancel", "{}") }],
  credit: () => [{ kind: "credit", form: "plain", bytes: () => message("credit", '{"creditBytes":1}') }],
  call: () =>
    Object.entries(CALLS).flatMap(([name, { params: fields }]) => {
      const names = /\.(get|list|tail|count|usage|placements)$/.test(name)
        ? TO_READ
        : /\.(delete|trim|erase)$/.test(name)
          ? TO_REMOVE
          : TO_CHANGE;
      return jsonForms(name, closed(fields), names, (params) =>
        message("call", `{"name":"${name}","params":${params}}`),
      );
    }),
  read: () => jsonForms("read", READ, TO_READ, (request) => message("read", `{"request":${request}}`)),
  subscribe: () =>
    jsonForms("subscribe", READ, TO_READ, (request) =>
      message("subscribe", `{"request":${request},"creditBytes":${Number.MAX_SAFE_INTEGER}}`),
    ),
  append: () =>
    Object.entries(FRAMES).map(([form, build], index) => ({
      kind: "append",
      form,
      bytes: (count) => {
        const builder = new FrameBuilder();
        build(builder, count);
        const id = new Uint8Array(16).fill(index);
        new DataView(id.buffer).setUint32(0, count);
        const request = { tenant: TENANT, frame: builder.finish(), producer: { id, number: 0 } };
        return encodeClientMessage({ type: "append", id: 0, request });
      },
    })),
};

const READ: Schema = { ...(closed(READ_FIELDS) as Schema), required: ["tenant", "book"] };

export function socketRequests(): Request[] {
  return Object.values(SOCKET_FORMS).flatMap((forms) => forms().map((form) => ({ ...form, via: "socket" as const })));
}

function jsonForms(kind: string, schema: Schema, names: Names, wrap: (json: string) => Uint8Array): Forms {
  const isLarge = Object.values(schema.properties ?? {}).some(({ type }) => type === "array");
  const forms: Extreme[] = [
    { name: "plain", text: () => plain(schema, kind, names) },
    ...extremes(schema, kind, names, MOST_BYTES),
    ...oversized(schema, names, isLarge ? MOST_BYTES : CALL_BYTES),
  ];
  return forms.map(({ name, text }) => ({ kind, form: name, bytes: () => wrap(text(0)) }));
}

function message(type: ClientMessage["type"], json: string): Uint8Array {
  const out = new ByteWriter();
  out.u8(CLIENT_TYPES.indexOf(type));
  out.varint(0);
  out.raw(utf8(json));
  return out.view();
}

const BOOK = TO_CHANGE.book!;
const LONG_NAME = `${BOOK}/$${"n".repeat(1000)}`;

function addAppends(builder: FrameBuilder, count: number, add: (index: number) => void): void {
  for (let index = 0; index < count; index++) {
    builder.begin(1);
    add(index);
  }
}

/** A frame has no schema, so these are the ways that we know in which one is dear. */
const FRAMES: Record<string, (builder: FrameBuilder, count: number) => void> = {
  plain: (builder) => addAppends(builder, 1, () => builder.record(BOOK, {}, "0", false)),
  "the most new tags": (builder, count) =>
    addAppends(builder, MAX_APPEND_RECORDS, (index) => {
      const tags = Array.from(
        { length: MAX_APPEND_TAGS / MAX_APPEND_RECORDS },
        (_, nth) => `${count}:${Math.imul(5 * index + nth, 2654435761)}`,
      );
      builder.record(BOOK, { tags }, "0", false);
    }),
  "the most tags that are in use": (builder) =>
    addAppends(builder, MAX_APPEND_RECORDS, (index) => {
      const tags = Array.from({ length: MAX_APPEND_TAGS / MAX_APPEND_RECORDS }, (_, nth) => `${5 * index + nth}`);
      builder.record(TO_READ.book!, { tags }, "0", false);
    }),
  "the most conditions": (builder) => {
    for (let index = 0; index < MAX_FRAME_CONDITIONS; index++) {
      builder.begin(1, [{ book: TO_READ.book!, tag: `${index}`, after: 0 }]);
      builder.record(BOOK, {}, "0", false);
    }
  },
  "the most appends to a missing book with a long name": (builder) =>
    addAppends(builder, MAX_APPEND_RECORDS, () => builder.record(LONG_NAME, {}, "0", false)),
  "the most missing books": (builder) =>
    addAppends(builder, 7900, (index) => builder.record(LONG_NAME + index, {}, "0", false)),
  "the most appends of bad JSON": (builder) =>
    addAppends(builder, MAX_APPEND_RECORDS, (index) => builder.record(BOOK, {}, `${" ".repeat(index % 700)}x`, false)),
  "the densest JSON": (builder) =>
    addAppends(builder, 8, () => builder.record(BOOK, {}, `[${"[],".repeat(333_000)}0]`, false)),
  "the most headers": (builder) => {
    const headers = Object.freeze(
      Object.fromEntries(Array.from({ length: 12_000 }, (_, index) => [index.toString(36), ""])),
    );
    addAppends(builder, 130, () => builder.record(BOOK, { headers }, "0", false));
  },
};
