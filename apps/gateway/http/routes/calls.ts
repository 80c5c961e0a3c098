import type { FastifyInstance, FastifyReply } from "fastify";
import type { TProperties, TSchema } from "typebox";
import type { CallName } from "../../../../packages/wire/calls.ts";
import { REPLIES } from "../../contract/replies.ts";
import { CALL_PARAMS, checkCall, checkFields, NO_FIELDS } from "../../contract/schemas.ts";
import { holdAnswer, openRequest } from "../../fairness/request-cost.ts";
import { ANY_TOKEN, type Needs } from "../admission.ts";
import type { Context } from "../caller.ts";
import { parseFields } from "../json-body.ts";
import { POSITION_HEADER } from "../problem.ts";
import { typedQuery } from "../query.ts";
import { JSON_TYPE, mediaTypeOf, readBody } from "../request-body.ts";

const MAX_CALL_BYTES = 256 * 1024;
/** A larger body takes long enough to parse, and to use, that each takes a turn. */
const SMALL_CALL_BYTES = 4096;
export const TENANT_PATH: string = "/v1/tenants/:tenant";
export const BOOK_PATH: string = `${TENANT_PATH}/books/:book`;
const TOKENS_PATH = `${TENANT_PATH}/tokens`;

/** A route that takes and gives small JSON. */
export interface JsonRoute {
  method: "GET" | "PUT" | "POST" | "PATCH" | "DELETE";
  path: string;
  /** Its `operationId`. */
  id: string;
  summary: string;
  reply: TSchema;
  /** Whether it answers 201: always, or when the result says `created`. */
  creates?: "always" | "maybe" | undefined;
  /** The params that are not in the path: in the query for GET and DELETE, otherwise in the body. */
  query: TProperties;
  body?: TProperties | undefined;
  needs?: Needs | undefined;
}

export interface CallRoute extends JsonRoute {
  call: CallName;
}

export const CALL_ROUTES: readonly CallRoute[] = [
  route("GET", "/v1/cluster", "cluster.status", REPLIES.cluster, "Show logs, shards and servers"),
  route("GET", "/v1/interference", "cluster.interference", REPLIES.interference, "Show who slowed whom"),
  route("GET", "/v1/activity", "activity.get", REPLIES.activity, "Show tenants' recent rates, latency and waits"),
  route("POST", "/v1/reclaim", "cluster.reclaim", REPLIES.reclaimed, "Erase what was trimmed or deleted, and wait"),
  route("POST", "/v1/clock", "cluster.confirmClock", REPLIES.nothing, "Resume retention after a leap of the clock"),
  route("DELETE", "/v1/aux", "cluster.clearAux", REPLIES.nothing, "Drop every tenant's auxiliary data"),
  route("GET", "/v1/shards", "shard.list", REPLIES.shards, "List shards"),
  route("POST", "/v1/shards", "shard.add", REPLIES.madeShard, "Add a shard", "maybe"),
  route("PUT", "/v1/shards/:shard", "shard.add", REPLIES.madeShard, "Add a shard by name, unless it exists", "maybe"),
  route("POST", "/v1/shards/:shard/finalize", "shard.finalize", REPLIES.shard, "Make a shard read-only"),
  route("GET", "/v1/logs", "log.list", REPLIES.logs, "List logs"),
  route("PUT", "/v1/logs/:log", "log.add", REPLIES.madeLog, "Add a log, unless it exists", "maybe"),
  route("POST", "/v1/servers/:server/drain", "server.drain", REPLIES.server, "Move all data off a storage server"),
  route("DELETE", "/v1/servers/:server", "server.remove", REPLIES.nothing, "Take a server that is down off the list"),
  route("GET", "/v1/defaults", "defaults.get", REPLIES.defaults, "Show the default quota"),
  route("PATCH", "/v1/defaults", "defaults.update", REPLIES.defaults, "Change the default quota"),
  route("GET", "/v1/tenants", "tenant.list", REPLIES.tenants, "List tenants"),
  route("PUT", TENANT_PATH, "tenant.create", REPLIES.madeTenant, "Make a tenant, unless it exists", "maybe"),
  route("GET", TENANT_PATH, "tenant.get", REPLIES.tenant, "Show a tenant"),
  route("PATCH", TENANT_PATH, "tenant.update", REPLIES.tenant, "Change a tenant's settings"),
  route("DELETE", TENANT_PATH, "tenant.delete", REPLIES.nothing, "Delete a tenant with its books and tokens"),
  route("GET", `${TENANT_PATH}/usage`, "tenant.usage", REPLIES.usage, "Show what a tenant uses, and its quota"),
  route("DELETE", `${TENANT_PATH}/aux`, "tenant.clearAux", REPLIES.nothing, "Drop a tenant's auxiliary data"),
  route("GET", `${TENANT_PATH}/books`, "book.list", REPLIES.books, "List books"),
  route("PUT", BOOK_PATH, "book.create", REPLIES.madeBook, "Make a book, unless it exists", "maybe"),
  route("GET", BOOK_PATH, "book.get", REPLIES.book, "Show a book"),
  route("PATCH", BOOK_PATH, "book.update", REPLIES.book, "Change a book's settings"),
  route("DELETE", BOOK_PATH, "book.delete", REPLIES.nothing, "Delete a book"),
  route("GET", `${BOOK_PATH}/tail`, "book.tail", REPLIES.tail, "Show the last seq of a book and of some tags"),
  route("POST", `${BOOK_PATH}/trim`, "book.trim", REPLIES.trim, "Remove a book's or a tag's records through a seq"),
  route("POST", TOKENS_PATH, "token.create", REPLIES.madeToken, "Make a token", "always"),
  route("GET", TOKENS_PATH, "token.list", REPLIES.tokens, "List tokens"),
  route("GET", `${TOKENS_PATH}/:id`, "token.get", REPLIES.token, "Show a token"),
  route("DELETE", `${TOKENS_PATH}/:id`, "token.delete", REPLIES.nothing, "Revoke a token"),
];

export function namesInPath(path: string): string[] {
  return Array.from(path.matchAll(/:(\w+)/g), (match) => match[1]!);
}

function route(
  method: CallRoute["method"],
  path: string,
  call: CallName,
  reply: TSchema,
  summary: string,
  creates?: CallRoute["creates"],
): CallRoute {
  const rest: TProperties = { ...CALL_PARAMS[call] };
  for (const name of namesInPath(path)) delete rest[name];
  const id = call === "shard.add" && method === "PUT" ? "shard.create" : call;
  const row = {
    method,
    path,
    id,
    call,
    reply,
    summary,
    creates,
    needs: method === "GET" ? undefined : needsOf(call, path),
  };
  if (method !== "GET" && method !== "DELETE") return { ...row, query: {}, body: rest };
  return { ...row, query: renamed(rest, "tags", "tag"), body: undefined };
}

function needsOf(call: CallName, path: string): Needs {
  if (!path.startsWith(TENANT_PATH)) return (rights) => rights.requireAdmin("see or change the cluster");
  // A tenant's own token may ask for the tenant to be made, and learns that it has been.
  if (call === "tenant.create" || call === "tenant.delete") return ANY_TOKEN;
  const action = call === "book.create" ? "create" : call === "book.trim" ? "trim" : "manage";
  return (rights, { book }) => rights.require(action, book);
}

/** A list is a repeated parameter in a query, where its name is singular. */
function renamed<Value>(fields: Record<string, Value>, from: string, to: string): Record<string, Value> {
  return Object.fromEntries(Object.entries(fields).map(([name, value]) => [name === from ? to : name, value]));
}

export async function bodyFields(
  { scheduler }: Context,
  { body = NO_FIELDS }: Pick<JsonRoute, "body">,
  reply: FastifyReply,
): Promise<unknown> {
  mediaTypeOf(reply.request.raw, [JSON_TYPE]);
  const text = await readBody(reply, MAX_CALL_BYTES);
  const { allowance, exchange, identity } = reply.request.admitted;
  exchange.keep(allowance.requests, openRequest(allowance, text.length));
  if (text.length > SMALL_CALL_BYTES) await scheduler().queueUp(identity.tenant ?? "");
  const fields = parseFields(text, body);
  checkFields(body, fields, "body");
  if (text.length > SMALL_CALL_BYTES) await scheduler().queueUp(identity.tenant ?? "");
  return fields;
}

export function isCreation({ creates }: Pick<JsonRoute, "creates">, result: object): boolean {
  return creates === "always" || ("created" in result && result.created === true);
}

export function addCallRoutes(app: FastifyInstance, context: Context): void {
  const { service } = context;
  for (const { method, path, call, creates, query, body, needs } of CALL_ROUTES) {
    app.route<{ Params: Record<string, string> }>({
      method,
      url: path,
      exposeHeadRoute: true,
      config: { needs },
      async handler(request, reply) {
        const { token, allowance, exchange } = request.admitted;
        const params = renamed(typedQuery(request.admitted.query, query), "tag", "tags");
        if (method !== "GET") Object.assign(params, await bodyFields(context, { body }, reply));
        const checked = checkCall(call, { ...params, ...request.params });
        exchange.keep(...(await holdAnswer(allowance, call, exchange.signal)));
        const { result, position } = await service.call(token, checked, { signal: exchange.signal });
        if (position !== undefined) reply.header(POSITION_HEADER, position);
        if (isCreation({ creates }, result)) reply.code(201);
        reply.header("Cache-Control", "no-store");
        return result;
      },
    });
  }
}
