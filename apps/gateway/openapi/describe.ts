/** Builds the OpenAPI description from the same route tables and schemas that serve requests. */
import { Type, type TProperties, type TSchema } from "typebox";
import { BOOK_PATH, LOG_RECORDS_PATH, TENANT_PATH } from "../calls/call.ts";
import { appendSchema, PARTS, REPLIES } from "../contract/replies.ts";
import { closed, TEXT, whole } from "../contract/schemas.ts";
import { STREAM_OPERATIONS } from "../durable-streams/operations.ts";
import { EVENTS_TYPE, JSON_TYPE, LINES_TYPE, PROBLEM_TYPE } from "../http/media-types.ts";
import { POSITION_HEADER } from "../http/problem.ts";
import { LATEST_QUERY, LOG_READ_QUERY, READ_QUERY } from "../http/read-query.ts";
import { AUX_ROUTE } from "../http/routes/auxiliary.ts";
import { CALL_ROUTES, namesInPath } from "../http/routes/calls.ts";
import type { JsonRoute } from "../http/routes/json-route.ts";
import { LIBRARY_ROUTES } from "../http/routes/libraries.ts";
import { QUEUE_ROUTES, QUEUE_SCHEMAS } from "../http/routes/queues.ts";
import { SERVICE_ROUTES } from "../http/routes/services.ts";
import { NamedSchemas } from "./named-schemas.ts";

type Operation = [path: string, method: string, description: object];

const POSITION = { [POSITION_HEADER]: { description: "How far the index had applied the log.", schema: whole() } };
const PROBLEM = { $ref: "#/components/responses/problem" };
const READERS = [{ bearer: [] }, { accessToken: [] }];
/** What an unnamed schema adds to its operation's id, to make its name. */
const NAME_SUFFIXES: Record<string, string> = { requestBody: ".request", responses: ".reply" };
const LATEST_ROUTE: JsonRoute = {
  method: "GET",
  path: `${BOOK_PATH}/latest`,
  id: "book.latest",
  summary: "Read the last record of each of some tags",
  reply: REPLIES.latest,
  query: LATEST_QUERY,
};

export function describeApi(): object {
  const operations: Operation[] = [
    probe("/healthz", "health", "Whether the process is up", json(REPLIES.health)),
    probe("/readyz", "ready", "Whether it can serve", json(REPLIES.health)),
    probe("/openapi.json", "openapi", "This description", json(Type.Object({}))),
    probe("/metrics", "metrics", "This process's metrics, for Prometheus", { "text/plain": { schema: TEXT } }, false),
    ...[...CALL_ROUTES, ...LIBRARY_ROUTES, ...QUEUE_ROUTES, ...SERVICE_ROUTES, LATEST_ROUTE, AUX_ROUTE].map(
      jsonOperation,
    ),
    ...recordOperations("book", `${BOOK_PATH}/records`),
    ...recordOperations("tenant", `${TENANT_PATH}/records`),
    [LOG_RECORDS_PATH, "get", readOperation("log.read", "all tenants' records", LOG_READ_QUERY, REPLIES.logPage)],
    ...streamOperations(),
  ];
  const paths: Record<string, Record<string, object>> = {};
  for (const [path, method, description] of operations) {
    const parameters = namesInPath(path).map((name) => ({ name, in: "path", required: true, schema: TEXT }));
    (paths[path.replaceAll(/:(\w+)/g, "{$1}")] ??= { parameters })[method] = description;
  }
  const schemas = new NamedSchemas({ ...PARTS, ...REPLIES, ...QUEUE_SCHEMAS });
  const problem = response("A refusal or a failure", { [PROBLEM_TYPE]: { schema: REPLIES.problem } });
  return {
    openapi: "3.1.0",
    info: { title: "Weftlog", version: "1" },
    security: [{ bearer: [] }],
    paths: withNames(paths, schemas),
    components: {
      responses: { problem: withNames(problem, schemas) },
      schemas: schemas.all,
      securitySchemes: {
        bearer: { type: "http", scheme: "bearer" },
        accessToken: { type: "apiKey", in: "query", name: "access_token", description: "For read-only tokens." },
      },
    },
  };
}

/** A route with no parameters, which is about the process and not a log. */
function probe(path: string, operationId: string, summary: string, content: object, isOpen = true): Operation {
  const responses = { 200: { description: "OK", content }, default: PROBLEM };
  return [path, "get", { operationId, summary, security: isOpen ? [] : undefined, responses }];
}

function jsonOperation({ method, path, id, summary, reply, creates, query, body, headers = [] }: JsonRoute): Operation {
  const required = Object.values(body ?? {}).some((field) => !Type.IsOptional(field));
  const description = {
    operationId: id,
    summary,
    security: method === "GET" ? READERS : undefined,
    parameters: [
      ...parametersIn("query", query),
      ...parametersIn("header", Object.fromEntries(headers.map((name) => [name, Type.Optional(TEXT)]))),
    ],
    requestBody: body && { required, content: json(closed(body)) },
    responses: {
      200: creates === "always" ? undefined : response(creates ? "It was there already" : "OK", json(reply)),
      201: creates && response("Made", json(reply)),
      default: PROBLEM,
    },
  };
  return [path, method.toLowerCase(), description];
}

function recordOperations(within: "book" | "tenant", path: string): Operation[] {
  const lines = { [LINES_TYPE]: { schema: Type.String({ description: "One record's data a line." }) } };
  const append = {
    operationId: `${within}.append`,
    summary: `Append records to a ${within}, all or none`,
    parameters: parametersIn("header", { "Idempotency-Key": Type.Optional(TEXT) }),
    requestBody: {
      required: true,
      content: within === "book" ? { ...json(appendSchema(false)), ...lines } : json(appendSchema(true)),
    },
    responses: { 200: response("Durable and ordered", json(REPLIES.appended)), default: PROBLEM },
  };
  const read = readOperation(`${within}.read`, `a ${within}'s records`, READ_QUERY, REPLIES.page);
  return [
    [path, "post", append],
    [path, "get", read],
  ];
}

function readOperation(operationId: string, what: string, query: TProperties, page: TSchema): object {
  const events = { [EVENTS_TYPE]: { schema: Type.String({ description: "An event a record; its id is its seq." }) } };
  return {
    operationId,
    summary: `Read a page of ${what}, or follow them as events`,
    security: READERS,
    parameters: [
      ...parametersIn("query", query),
      ...parametersIn("header", { "Last-Event-ID": Type.Optional(whole()) }),
    ],
    responses: {
      200: response("A page, or a stream", { ...json(page), ...events }),
      204: { description: "A resumed stream has reached its `before`" },
      default: PROBLEM,
    },
  };
}

function streamOperations(): Operation[] {
  return Object.entries(STREAM_OPERATIONS).map(([method, { summary, query = {}, headers = {}, body, responses }]) => {
    const replies = Object.entries(responses).map(([status, reply]) => {
      const own = Object.entries(reply.headers ?? {}).map(([name, schema]) => [name, { schema }]);
      return [status, { ...reply, headers: { ...POSITION, ...Object.fromEntries(own) } }];
    });
    const description = {
      operationId: `stream.${method}`,
      summary,
      security: method === "get" || method === "head" ? READERS : undefined,
      parameters: [...parametersIn("query", query), ...parametersIn("header", headers)],
      requestBody: body && { content: body },
      responses: { ...Object.fromEntries(replies), default: PROBLEM },
    };
    return [`${TENANT_PATH}/streams/:path`, method, description];
  });
}

/** A copy of part of the description, with a reference to a named schema in place of each object's. */
function withNames(part: unknown, schemas: NamedSchemas, place: string = ""): unknown {
  if (Array.isArray(part)) return part.map((item) => withNames(item, schemas, place));
  if (typeof part !== "object" || part === null) return part;
  const { operationId = place } = part as { operationId?: string };
  const fields = Object.entries(part).map(([key, value]) => {
    if (key === "schema") return [key, schemas.refer(value as TSchema, place)];
    return [key, withNames(value, schemas, operationId + (NAME_SUFFIXES[key] ?? ""))];
  });
  return Object.fromEntries(fields);
}

function parametersIn(at: "query" | "header", fields: TProperties): object[] {
  return Object.entries(fields).map(([name, schema]) => ({ name, in: at, required: !Type.IsOptional(schema), schema }));
}

function response(description: string, content: object): object {
  return { description, headers: POSITION, content };
}

function json(schema: TSchema): object {
  return { [JSON_TYPE]: { schema } };
}
