import { Type } from "typebox";
import type { Tenant } from "../../../../packages/sdk/index.ts";
import { INVOCATION_STATES, isStuck } from "../../../../packages/sdk/libraries/functions/core/states.ts";
import type * as Library from "../../../../packages/sdk/libraries/functions/index.ts";
import { WeftlogError } from "../../../../packages/wire/errors.ts";
import { TENANT_PATH } from "../../calls/call.ts";
import { choice, closed, type Fields, FLAG, optional, PAGING, TEXT, TIME, whole } from "../../contract/schemas.ts";
import { WAIT } from "../read-query.ts";
import { pageOf } from "./groups.ts";
import type { LibraryRoute } from "./libraries.ts";

/** Which invocation a request is about, and for how many seconds to wait for its end. */
interface Params {
  app: string;
  name: string;
  id: string;
  wait?: number;
}

const APPS_PATH = `${TENANT_PATH}/functions`;
const PATH = `${APPS_PATH}/:app/:name/invocations/:id`;
const ANY_JSON = optional(Type.Unknown());
/** A failed invocation's error. It may have further plain fields, and its `cause` has the same form. */
const FAILURE = {
  name: TEXT,
  message: TEXT,
  code: optional({ type: ["string", "number"] }),
  stack: optional(TEXT),
  cause: ANY_JSON,
};
const ERROR = optional(Type.Object(FAILURE, { additionalProperties: true }));
const FAILED_TRY = closed({ attempt: whole(1), time: TIME, name: TEXT, message: TEXT });
const WAITING: Fields<Library.Wait> = {
  kind: TEXT,
  name: optional(TEXT),
  id: optional(TEXT),
  until: optional(TIME),
  attempt: optional(whole(1)),
  lastFailure: optional(FAILED_TRY),
};
const STATUS: Fields<Library.Status> = {
  id: TEXT,
  function: TEXT,
  book: TEXT,
  state: choice(INVOCATION_STATES),
  startedAt: TIME,
  finishedAt: optional(TIME),
  parent: optional(TEXT),
  result: ANY_JSON,
  error: ERROR,
  waitingFor: optional(Type.Array(closed(WAITING))),
  cancelling: optional(Type.Boolean()),
};
const CALL: Fields<Library.CallHistory> = {
  kind: TEXT,
  name: TEXT,
  state: choice([...INVOCATION_STATES, "abandoned"]),
  startedAt: TIME,
  finishedAt: optional(TIME),
  attempts: whole(1),
  failures: Type.Array(FAILED_TRY),
  result: ANY_JSON,
  error: ERROR,
  id: optional(TEXT),
  until: optional(TIME),
};

const APPS_ROUTE: LibraryRoute<{ after?: string; limit?: number }> = {
  method: "GET",
  path: APPS_PATH,
  id: "app.list",
  summary: "List a tenant's apps and their functions",
  query: PAGING,
  reply: closed({ apps: Type.Array(closed({ name: TEXT, functions: Type.Array(TEXT) })), next: optional(TEXT) }),
  answer: async (tenant, { after, limit }, signal) =>
    pageOf("apps", (await library()).listApps(tenant, { after, signal }), limit, ({ name }) => name),
};

const LIST_ROUTE: LibraryRoute<Library.ListInvocationsOptions & { app: string; id?: string; after?: string }> = {
  method: "GET",
  path: `${APPS_PATH}/:app/invocations`,
  id: "invocation.list",
  summary: "List an app's invocations, newest first",
  query: {
    state: optional(choice(INVOCATION_STATES)),
    function: optional(TEXT),
    stuck: optional(FLAG),
    id: optional(TEXT),
    ...PAGING,
  },
  reply: closed({ invocations: Type.Array(closed(STATUS)), next: optional(TEXT) }),
  async answer(tenant, { app: appName, state, function: name, stuck, id, after, limit }, signal) {
    const app = (await library()).functions(tenant, appName);
    if (id === undefined) return app.page({ state, function: name, stuck, after, limit, signal });
    const status = await app.status(id, { signal });
    const isMatch = status && (state ?? status.state) === status.state && (name ?? status.function) === status.function;
    return { invocations: isMatch && (!stuck || isStuck(status)) ? [status] : [] };
  },
};

const STATUS_ROUTE: LibraryRoute<Params> = {
  method: "GET",
  path: PATH,
  id: "invocation.get",
  summary: "Show an invocation's state, and its result, its error or what it is waiting for",
  query: { wait: WAIT },
  reply: closed(STATUS),
  answer: async (tenant, params, signal) => statusOf(await appWith(tenant, params, signal), params, signal),
};

const HISTORY_ROUTE: LibraryRoute<Params> = {
  method: "GET",
  path: `${PATH}/history`,
  id: "invocation.history",
  summary: "Show an invocation call by call",
  query: {},
  reply: closed({
    ...STATUS,
    input: ANY_JSON,
    calls: Type.Array(closed(CALL)),
    signals: Type.Array(closed({ name: TEXT, value: ANY_JSON })),
  }),
  answer: async (tenant, params, signal) => (await appWith(tenant, params, signal)).describe(params.id, { signal }),
};

const CANCEL_ROUTE: LibraryRoute<Params & { force?: boolean }> = {
  method: "POST",
  path: `${PATH}/cancel`,
  id: "invocation.cancel",
  summary: "Cancel an invocation and its children",
  query: {},
  body: { force: optional(Type.Boolean()) },
  reply: closed(STATUS),
  answer: async (tenant, params, signal) =>
    (await appWith(tenant, params, signal)).cancel(params.id, { force: params.force, signal }),
};

const RETRY_ROUTE: LibraryRoute<Params & { force?: boolean }> = {
  method: "POST",
  path: `${PATH}/retry`,
  id: "invocation.retry",
  summary: "Make a failed invocation go on from the call that failed",
  query: {},
  body: { force: optional(Type.Boolean()) },
  reply: closed({}),
  async answer(tenant, params, signal) {
    await (await appWith(tenant, params, signal)).retry(params.id, { force: params.force, signal });
    return {};
  },
};

const SIGNAL_ROUTE: LibraryRoute<Params & { signal: string; value?: unknown; idempotencyKey?: string }> = {
  method: "POST",
  path: `${PATH}/signals/:signal`,
  id: "invocation.signal",
  summary: "Send a signal to a pending invocation",
  query: {},
  headers: ["Idempotency-Key"],
  body: { value: ANY_JSON },
  reply: closed({}),
  async answer(tenant, params, signal) {
    const { id, signal: name, value, idempotencyKey } = params;
    await (await appWith(tenant, params, signal)).signal(id, name, value, { idempotencyKey, signal });
    return {};
  },
};

export const FUNCTION_ROUTES: readonly LibraryRoute[] = [
  APPS_ROUTE,
  LIST_ROUTE,
  startRoute("PUT"),
  startRoute("POST"),
  STATUS_ROUTE,
  HISTORY_ROUTE,
  CANCEL_ROUTE,
  RETRY_ROUTE,
  SIGNAL_ROUTE,
];

function startRoute(method: "PUT" | "POST"): LibraryRoute<Params & Library.StartOptions & { input?: unknown }> {
  return {
    method,
    path: PATH,
    id: method === "PUT" ? "invocation.create" : "invocation.start",
    summary: "Start an invocation of a function, unless its id has been started",
    query: { wait: WAIT },
    headers: ["traceparent"],
    body: { input: ANY_JSON, book: optional(TEXT) },
    reply: closed({ ...STATUS, created: Type.Boolean() }),
    creates: "maybe",
    async answer(tenant, params, signal) {
      const { name, id, input, book, traceparent } = params;
      const app = (await library()).functions(tenant, params.app);
      const { created } = await app.start(name, input, { id, book, traceparent, signal });
      return { ...(await statusOf(app, params, signal)), created };
    },
  };
}

/** Loaded on first use, as the SDK is. */
function library(): Promise<typeof Library> {
  return import("../../../../packages/sdk/libraries/functions/index.ts");
}

/** Ids are unique in the whole app, so the path may name the wrong function. That fails before anything is done. */
async function appWith(tenant: Tenant, params: Params, signal: AbortSignal): Promise<Library.Functions> {
  const app = (await library()).functions(tenant, params.app);
  const status = await app.status(params.id, { brief: true, signal });
  if (status?.function !== params.name) throw notFound(params);
  return app;
}

async function statusOf(app: Library.Functions, params: Params, signal: AbortSignal): Promise<Library.Status> {
  const status = await app.status(params.id, { waitMs: Math.round((params.wait ?? 0) * 1000), signal });
  if (status === undefined) throw notFound(params);
  return status;
}

function notFound({ id, name }: Params): WeftlogError {
  const what = `the function ${JSON.stringify(name)} has no invocation ${JSON.stringify(id)}`;
  return new WeftlogError("not_found", `${what}: it was never started, or has been trimmed`);
}
