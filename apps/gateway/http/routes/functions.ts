import { Type } from "typebox";
import type { Tenant } from "../../../../packages/sdk/index.ts";
import type { Functions, Status } from "../../../../packages/sdk/libraries/functions/index.ts";
import { WeftlogError } from "../../../../packages/wire/errors.ts";
import { TENANT_PATH } from "../../calls/call.ts";
import { choice, closed, type Fields, optional, TEXT, TIME } from "../../contract/schemas.ts";
import { WAIT } from "../read-query.ts";
import type { LibraryRoute } from "./libraries.ts";

/** Which invocation a request is about, and for how many seconds to wait for its end. */
interface Params {
  app: string;
  name: string;
  id: string;
  wait?: number;
}

const PATH = `${TENANT_PATH}/functions/:app/:name/invocations/:id`;
const ANY_JSON = optional(Type.Unknown());
/** A failed invocation's error. It may have further plain fields, and its `cause` has the same form. */
const FAILURE = {
  name: TEXT,
  message: TEXT,
  code: optional({ type: ["string", "number"] }),
  stack: optional(TEXT),
  cause: ANY_JSON,
};
const STATUS: Fields<Status> = {
  id: TEXT,
  function: TEXT,
  book: TEXT,
  state: choice(["pending", "succeeded", "failed"]),
  startedAt: TIME,
  finishedAt: optional(TIME),
  result: ANY_JSON,
  error: optional(Type.Object(FAILURE, { additionalProperties: true })),
};

const STATUS_ROUTE: LibraryRoute<Params> = {
  method: "GET",
  path: PATH,
  id: "invocation.get",
  summary: "Show an invocation's state, and its result or error",
  query: { wait: WAIT },
  reply: closed(STATUS),
  answer: async (tenant, params, signal) => statusOf(await appOf(tenant, params), params, signal),
};

export const FUNCTION_ROUTES: readonly LibraryRoute[] = [startRoute("PUT"), startRoute("POST"), STATUS_ROUTE];

function startRoute(method: "PUT" | "POST"): LibraryRoute<Params & { input?: unknown; book?: string }> {
  return {
    method,
    path: PATH,
    id: method === "PUT" ? "invocation.create" : "invocation.start",
    summary: "Start an invocation of a function, unless its id has been started",
    query: { wait: WAIT },
    body: { input: ANY_JSON, book: optional(TEXT) },
    reply: closed({ ...STATUS, created: Type.Boolean() }),
    creates: "maybe",
    async answer(tenant, params, signal) {
      const { name, id, input, book } = params;
      const app = await appOf(tenant, params);
      const { created } = await app.start(name, input, { id, book, signal });
      return { ...(await statusOf(app, params, signal)), created };
    },
  };
}

/** Loaded on first use, as the SDK is. */
async function appOf(tenant: Tenant, { app }: Params): Promise<Functions> {
  return (await import("../../../../packages/sdk/libraries/functions/index.ts")).functions(tenant, app);
}

/** Ids are unique in the whole app, so the path may name the wrong function. That fails before any waiting. */
async function statusOf(app: Functions, { name, id, wait = 0 }: Params, signal: AbortSignal): Promise<Status> {
  let status = await app.status(id, { signal });
  if (status?.function === name && status.state === "pending" && wait > 0) {
    status = await app.status(id, { waitMs: Math.round(wait * 1000), signal });
  }
  if (status?.function === name) return status;
  const [invocation, ofFunction] = [id, name].map((text) => JSON.stringify(text));
  throw new WeftlogError(
    "not_found",
    `the function ${ofFunction} has no invocation ${invocation}: it was never started, or has been trimmed`,
  );
}
