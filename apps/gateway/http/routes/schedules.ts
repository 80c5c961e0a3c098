import { type TProperties, Type } from "typebox";
import type { Tenant } from "../../../../packages/sdk/index.ts";
import type { ScheduleState, Timing } from "../../../../packages/sdk/libraries/queue/index.ts";
import type { ListOptions } from "../../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../../packages/wire/errors.ts";
import { DEFAULT_LIST_ITEMS } from "../../../../packages/wire/limits.ts";
import { APP_SUFFIX, QUEUE_SUFFIX } from "../../../../packages/wire/names.ts";
import { type Needs, TENANT_PATH } from "../../calls/call.ts";
import { REPLIES } from "../../contract/replies.ts";
import { choice, closed, type Fields, optional, PAGING, TEXT, TIME } from "../../contract/schemas.ts";
import { shownSchedule } from "../message-text.ts";
import type { LibraryRoute } from "./libraries.ts";

/** What a queue and an app have in common. */
interface Scheduler {
  schedule(name: string, options: Timing): Promise<object>;
  unschedule(name: string, options: { signal: AbortSignal }): Promise<boolean>;
  schedules(options: { signal: AbortSignal }): Promise<ScheduleState[]>;
}

/** `app` is in the path of an app's routes, and `name` in that of a queue's. */
interface Params {
  app: string;
  name: string;
  schedule: string;
}

interface OwnerKind {
  noun: "app" | "queue";
  /** For summaries. */
  one: string;
  path: string;
  /** The fields that say what a schedule starts or pushes. */
  job: TProperties;
  /** The same in a reply. */
  shown: TProperties;
  bookOf(params: Params): string;
  /** The libraries are loaded on first use, as the SDK is. */
  open(tenant: Tenant, params: Params): Promise<Scheduler>;
}

const ANY_JSON = optional(Type.Unknown());
const MISSED = choice(["once", "all", "skip"]);
const TIMING = { cron: TEXT, timeZone: optional(TEXT), missed: optional(MISSED) };
const START = { function: TEXT, input: ANY_JSON };
const PUSH = { data: ANY_JSON, key: optional(TEXT) };
const STATE: Fields<ScheduleState> = {
  name: TEXT,
  cron: TEXT,
  timeZone: TEXT,
  missed: MISSED,
  nextAt: TIME,
  lastAt: optional(TIME),
  skippedAt: optional(TIME),
  error: optional(closed({ message: TEXT, code: optional(TEXT) })),
};

const KINDS: OwnerKind[] = [
  {
    noun: "app",
    one: "an app",
    path: `${TENANT_PATH}/functions/:app/schedules`,
    job: START,
    shown: START,
    bookOf: ({ app }) => app + APP_SUFFIX,
    open: async (tenant, { app }) =>
      (await import("../../../../packages/sdk/libraries/functions/index.ts")).functions(tenant, app),
  },
  {
    noun: "queue",
    one: "a queue",
    path: `${TENANT_PATH}/queues/:name/schedules`,
    job: PUSH,
    shown: { ...PUSH, dataBase64: optional(TEXT) },
    bookOf: ({ name }) => name + QUEUE_SUFFIX,
    open: async (tenant, { name }) =>
      (await import("../../../../packages/sdk/libraries/queue/index.ts")).queue(tenant, name),
  },
];

export const SCHEDULE_ROUTES: readonly LibraryRoute[] = KINDS.flatMap((kind) => [
  listRoute(kind),
  showRoute(kind),
  setRoute(kind),
  removeRoute(kind),
]);

function listRoute(kind: OwnerKind): LibraryRoute<Params & ListOptions> {
  return {
    method: "GET",
    path: kind.path,
    id: `${kind.noun}.schedule.list`,
    summary: `List the schedules of ${kind.one}, with their next and last times`,
    query: PAGING,
    reply: closed({ schedules: Type.Array(closed({ ...STATE, ...kind.shown })), next: optional(TEXT) }),
    async answer(tenant, params, signal) {
      const { after = "", limit = DEFAULT_LIST_ITEMS } = params;
      const later = (await (await kind.open(tenant, params)).schedules({ signal })).filter(({ name }) => name > after);
      const schedules = later.slice(0, limit).map(shownSchedule);
      return later.length > limit ? { schedules, next: schedules.at(-1)!.name } : { schedules };
    },
  };
}

function showRoute(kind: OwnerKind): LibraryRoute<Params> {
  return {
    method: "GET",
    path: `${kind.path}/:schedule`,
    id: `${kind.noun}.schedule.get`,
    summary: `Show a schedule of ${kind.one}`,
    query: {},
    reply: closed({ ...STATE, ...kind.shown }),
    async answer(tenant, params, signal) {
      const schedules = await (await kind.open(tenant, params)).schedules({ signal });
      return shownSchedule(schedules.find(({ name }) => name === params.schedule) ?? missing(kind, params));
    },
  };
}

function setRoute(kind: OwnerKind): LibraryRoute<Params & Timing> {
  const body = { ...TIMING, ...kind.job };
  return {
    method: "PUT",
    path: `${kind.path}/:schedule`,
    id: `${kind.noun}.schedule.set`,
    summary: `Create or replace a schedule of ${kind.one}`,
    needs: mayChange(kind),
    query: {},
    body,
    verbatim: "data",
    reply: closed({ ...STATE, ...kind.shown, created: Type.Boolean() }),
    creates: "maybe",
    async answer(tenant, params, signal) {
      const fields = Object.fromEntries(Object.entries(params).filter(([field]) => field in body));
      return (await kind.open(tenant, params)).schedule(params.schedule, { ...fields, cron: params.cron, signal });
    },
  };
}

function removeRoute(kind: OwnerKind): LibraryRoute<Params> {
  return {
    method: "DELETE",
    path: `${kind.path}/:schedule`,
    id: `${kind.noun}.schedule.delete`,
    summary: `Remove a schedule of ${kind.one}`,
    needs: mayChange(kind),
    query: {},
    reply: REPLIES.nothing,
    answer: async (tenant, params, signal) =>
      (await (await kind.open(tenant, params)).unschedule(params.schedule, { signal })) ? {} : missing(kind, params),
  };
}

/** Checked before the body is read, and so before its pattern is worked out. */
function mayChange(kind: OwnerKind): Needs {
  return (rights, path) => {
    for (const action of ["read", "append"] as const) rights.require(action, kind.bookOf(path as Params));
  };
}

function missing({ noun }: OwnerKind, { app, name, schedule }: Params): never {
  const owner = JSON.stringify(noun === "app" ? app : name);
  throw new WeftlogError("not_found", `${noun} ${owner} has no schedule ${JSON.stringify(schedule)}`);
}
