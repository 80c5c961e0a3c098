import type { FastifyInstance, FastifyReply } from "fastify";
import { type TProperties, type TSchema, Type } from "typebox";
import { handled, onAbort } from "../../../../packages/primitives/abort.ts";
import type { QueueDescription } from "../../../../packages/sdk/libraries/queue/index.ts";
import type { ServedMessage, ServedQueue } from "../../../../packages/sdk/libraries/queue/served-queue.ts";
import type { ListOptions } from "../../../../packages/wire/calls.ts";
import { hasCode } from "../../../../packages/wire/errors.ts";
import { MAX_LIST_BYTES, MAX_WAIT_MS } from "../../../../packages/wire/limits.ts";
import { QUEUE_SUFFIX } from "../../../../packages/wire/names.ts";
import type { Action } from "../../../../packages/wire/rights.ts";
import { type Needs, TENANT_PATH } from "../../calls/call.ts";
import { REPLIES } from "../../contract/replies.ts";
import { closed, type Fields, FLAG, optional, PAGING, TEXT, TIME, whole } from "../../contract/schemas.ts";
import { tooManyOpen } from "../../fairness/request-cost.ts";
import type { HttpContext } from "../context.ts";
import { JSON_REPLY_TYPE } from "../media-types.ts";
import { messagesText } from "../message-text.ts";
import { type PushFields, readPush } from "../push-body.ts";
import type { WarmAccess } from "../warm-handles.ts";
import { asWarmCaller } from "./as-caller.ts";
import { addJsonRoute, type JsonRoute } from "./json-route.ts";

interface QueueRoute<Params = unknown> extends JsonRoute {
  answer(jobs: ServedQueue, params: Params, signal: AbortSignal, reply: FastifyReply): Promise<object>;
}

type Settings = { partitions?: number; maxAttempts?: number | null; visibilityMs?: number };
type Settlement = { receipts: string[]; delayMs?: number; visibilityMs?: number; error?: object };

const PATH = `${TENANT_PATH}/queues/:name`;
/** For a pop, for the receipts of one request, and for a page of dead letters. */
const MAX_MESSAGES = 1000;
const MAX_IDS = 10_000;
const DEFAULT_DEAD_LETTERS = 100;
/** Each queue of a list is described, which costs far more than listing a book. */
const DEFAULT_QUEUES = 100;
const DESCRIBED_AT_ONCE = 8;

const COUNT = whole();
const MAYBE_TEXT = optional(TEXT);
const VISIBILITY = optional(whole(1));
const DATA = { data: optional(Type.Unknown()), dataBase64: MAYBE_TEXT };
const DEPTH = { name: TEXT, ready: COUNT, delayed: COUNT, inFlight: COUNT, dead: COUNT, oldestAgeMs: optional(COUNT) };
const MAX_ATTEMPTS = { ...whole(1), type: ["integer", "null"], description: "null for no limit" };
const DESCRIPTION: Fields<QueueDescription> = {
  ...DEPTH,
  partitions: COUNT,
  maxAttempts: MAX_ATTEMPTS,
  visibilityMs: COUNT,
};
const ERROR = { name: TEXT, message: TEXT, stack: MAYBE_TEXT };
const FAILED_ATTEMPT = closed({
  attempt: COUNT,
  time: TIME,
  error: Type.Object(ERROR, { additionalProperties: true }),
});

/** Named in the OpenAPI description. */
export const QUEUE_SCHEMAS = {
  queue: closed(DESCRIPTION),
  queueDepth: closed({ ...DEPTH, error: MAYBE_TEXT }),
  message: closed({
    id: COUNT,
    key: MAYBE_TEXT,
    ...DATA,
    attempt: COUNT,
    receipt: TEXT,
    traceparent: MAYBE_TEXT,
    schedule: optional(closed({ name: TEXT, time: TIME, missedSince: optional(TIME) })),
  }),
  failedAttempt: FAILED_ATTEMPT,
  deadLetter: closed({
    id: COUNT,
    key: MAYBE_TEXT,
    ...DATA,
    attempts: COUNT,
    reason: TEXT,
    failures: Type.Array(FAILED_ATTEMPT),
  }),
  settled: closed({ counted: Type.Array(FLAG) }),
} satisfies Record<string, TSchema>;

const LIST: JsonRoute = {
  method: "GET",
  path: `${TENANT_PATH}/queues`,
  id: "queue.list",
  summary: "List a tenant's queues, each with its depth and the age of its oldest message",
  needs: (rights) => rights.require("read"),
  query: PAGING,
  reply: closed({ queues: Type.Array(QUEUE_SCHEMAS.queueDepth), next: MAYBE_TEXT }),
};

const SHOW: QueueRoute = {
  method: "GET",
  path: PATH,
  id: "queue.get",
  summary: "Show a queue's depth, the age of its oldest message, and its settings",
  needs: may("read"),
  query: {},
  reply: QUEUE_SCHEMAS.queue,
  answer: (jobs, _params, signal) => jobs.describe({ signal }),
};

const CREATE: QueueRoute<Settings> = {
  method: "PUT",
  path: PATH,
  id: "queue.create",
  summary: "Make a queue, unless it exists",
  needs: may("read", "create"),
  query: {},
  body: { partitions: optional(whole(1)), maxAttempts: optional(MAX_ATTEMPTS), visibilityMs: VISIBILITY },
  reply: closed({ ...DESCRIPTION, created: FLAG }),
  creates: "maybe",
  async answer(jobs, { partitions, maxAttempts: most, visibilityMs }, signal) {
    const created = await jobs.create({ partitions, maxAttempts: most === null ? Infinity : most, visibilityMs });
    return { ...(await jobs.describe({ signal })), created };
  },
};

const DELETE: QueueRoute = {
  method: "DELETE",
  path: PATH,
  id: "queue.delete",
  summary: "Delete a queue with all its messages",
  needs: may("manage"),
  query: {},
  reply: REPLIES.nothing,
  answer: (jobs, _params, signal) => jobs.delete({ signal }).then(() => ({})),
};

const PUSH: QueueRoute<PushFields & { idempotencyKey?: string; traceparent?: string }> = {
  method: "POST",
  path: `${PATH}/messages`,
  id: "queue.push",
  summary: "Push a message, and make the queue if need be",
  needs: may("read", "append"),
  query: {},
  headers: ["Idempotency-Key", "traceparent"],
  body: { ...DATA, key: MAYBE_TEXT, delayMs: optional(COUNT) },
  reply: closed({ id: COUNT }),
  // With no signal, so that the body stays charged to the request for as long as the client holds it.
  answer: (jobs, { data, key, delayMs, idempotencyKey, traceparent }) =>
    jobs.push(data, { key, delayMs, idempotencyKey }, traceparent),
};

const POP: QueueRoute<{ count?: number; waitMs?: number; visibilityMs?: number }> = {
  method: "POST",
  path: `${PATH}/pops`,
  id: "queue.pop",
  summary: "Take messages, and hide them from others until they are settled or their visibility ends",
  needs: may("read", "append"),
  query: {},
  body: { count: optional(whole(1, MAX_MESSAGES)), waitMs: optional(whole(0, MAX_WAIT_MS)), visibilityMs: VISIBILITY },
  reply: closed({ messages: Type.Array(QUEUE_SCHEMAS.message) }),
  async answer(jobs, { count, waitMs, visibilityMs }, signal, reply) {
    const { lifetime, budgets } = reply.request.admitted;
    await lifetime.reserve(budgets.replies, 0);
    const messages = await jobs.popSome({ count, waitMs, visibilityMs, signal }).catch((error: unknown) => {
      if (signal.aborted && error === signal.reason) return [];
      throw error;
    });
    if (messages.length > 0) await handOver(jobs, messages, reply);
    return asJson(reply, messagesText("messages", messages));
  },
};

const DEAD_LETTERS: QueueRoute<{ after?: number; limit?: number }> = {
  method: "GET",
  path: `${PATH}/dead-letters`,
  id: "queue.deadLetter.list",
  summary: "List a queue's dead letters, with their data and their attempts' errors",
  needs: may("read"),
  query: { after: optional(COUNT), limit: optional(whole(1, MAX_MESSAGES)) },
  reply: closed({ deadLetters: Type.Array(QUEUE_SCHEMAS.deadLetter), next: optional(COUNT) }),
  async answer(jobs, { after = 0, limit = DEFAULT_DEAD_LETTERS }, signal, reply) {
    const { lifetime, budgets } = reply.request.admitted;
    await lifetime.reserve(budgets.replies, MAX_LIST_BYTES);
    const { deadLetters, next } = await jobs.deadLetterPage(after, limit, signal);
    return asJson(reply, messagesText("deadLetters", deadLetters, next));
  },
};

const OF_ONE_QUEUE: readonly QueueRoute[] = [
  SHOW,
  CREATE,
  DELETE,
  PUSH,
  POP,
  settleRoute("acks", "ack", "Finish messages", {}, (jobs, { receipts }) => jobs.ack(receipts)),
  settleRoute(
    "nacks",
    "nack",
    "Fail messages' attempts",
    { delayMs: optional(COUNT), error: optional(closed({ ...ERROR, name: MAYBE_TEXT })) },
    (jobs, { receipts, delayMs, error }) => jobs.nack(receipts, { delayMs, error }),
  ),
  settleRoute("extensions", "extend", "Hide messages for longer", { visibilityMs: VISIBILITY }, (jobs, params) =>
    jobs.extend(params.receipts, params.visibilityMs),
  ),
  settleRoute("releases", "release", "Give messages back, with their attempts", {}, (jobs, { receipts }) =>
    jobs.release(receipts),
  ),
  DEAD_LETTERS,
  deadLetterRoute("redrive", "Make dead letters ready again, by default all"),
  deadLetterRoute("discard", "Remove dead letters for good, by default all"),
];

export const QUEUE_ROUTES: readonly JsonRoute[] = [LIST, ...OF_ONE_QUEUE];

export function addQueueRoutes(app: FastifyInstance, context: HttpContext): void {
  addJsonRoute(app, context, LIST, (params, reply) => {
    reply.header("Cache-Control", "no-store");
    return asWarmCaller(context, String(params.tenant), reply, (access, signal) => listPage(access, params, signal));
  });
  for (const route of OF_ONE_QUEUE) {
    const answer = (params: Record<string, unknown>, reply: FastifyReply): Promise<object> => {
      reply.header("Cache-Control", "no-store");
      return asWarmCaller(context, String(params.tenant), reply, (access, signal) =>
        withQueue(access, String(params.name), (jobs) => route.answer(jobs, params, signal, reply)),
      );
    };
    addJsonRoute(app, context, route, answer, route === PUSH ? (reply) => readPush(context, reply) : undefined);
  }
}

function asJson(reply: FastifyReply, text: string): Buffer {
  reply.type(JSON_REPLY_TYPE);
  return Buffer.from(text);
}

function bookOf(name: string): string {
  return name + QUEUE_SUFFIX;
}

function may(...actions: Action[]): Needs {
  return (rights, path) => actions.forEach((action) => rights.require(action, bookOf((path as { name: string }).name)));
}

/** Loaded on first use, as the SDK is. */
let library: typeof import("../../../../packages/sdk/libraries/queue/served-queue.ts") | undefined;

async function withQueue<Result>(
  access: WarmAccess,
  name: string,
  work: (jobs: ServedQueue) => Promise<Result>,
): Promise<Result> {
  const { ServedQueue } = (library ??= await import("../../../../packages/sdk/libraries/queue/served-queue.ts"));
  return access.use(bookOf(name), () => new ServedQueue(access.tenant, name), work);
}

async function listPage(access: WarmAccess, options: ListOptions, signal: AbortSignal): Promise<object> {
  const { listQueues } = await import("../../../../packages/sdk/libraries/queue/listing.ts");
  const { after, limit = DEFAULT_QUEUES } = options;
  const names: string[] = [];
  for await (const { name } of listQueues(access.tenant, { after, limit: limit + 1, signal })) names.push(name);
  const next = names.splice(limit).length > 0 ? names.at(-1) : undefined;
  const queues: (object | undefined)[] = [];
  while (names.length > 0) {
    const some = names.splice(0, DESCRIBED_AT_ONCE).map((name) => handled(listItemOf(access, name, signal)));
    await Promise.allSettled(some);
    queues.push(...(await Promise.all(some)));
  }
  return { queues: queues.filter((item) => item !== undefined), next };
}

/** A queue that cannot be read does not hide the others. One that was deleted meanwhile is left out. */
async function listItemOf(access: WarmAccess, name: string, signal: AbortSignal): Promise<object | undefined> {
  try {
    const { ready, delayed, inFlight, dead, oldestAgeMs } = await withQueue(access, name, (jobs) =>
      jobs.describe({ signal }),
    );
    return { name, ready, delayed, inFlight, dead, oldestAgeMs };
  } catch (error) {
    if (hasCode(error, "not_found")) return undefined;
    if (!hasCode(error, "invalid", "too_large", "trimmed", "corrupt")) throw error;
    return { name, ready: 0, delayed: 0, inFlight: 0, dead: 0, error: error.message };
  }
}

/** Gives the messages back if their reply has no room, or if the caller leaves before it is sent. */
async function handOver(jobs: ServedQueue, messages: ServedMessage[], { request, raw }: FastifyReply): Promise<void> {
  const { lifetime, budgets } = request.admitted;
  const receipts = messages.map(({ receipt }) => receipt);
  const giveBack = (): Promise<unknown> => jobs.release(receipts).catch(() => {});
  if (lifetime.isOver || !budgets.replies.hasRoom) {
    await giveBack();
    throw tooManyOpen();
  }
  let isSent = false;
  raw.once("finish", () => (isSent = !request.raw.socket.destroyed));
  onAbort(lifetime.signal, () => lifetime.isOver && !isSent && void giveBack());
}

function settleRoute(
  noun: string,
  verb: string,
  summary: string,
  fields: TProperties,
  settle: (jobs: ServedQueue, params: Settlement) => Promise<boolean[]>,
): QueueRoute<Settlement> {
  return {
    method: "POST",
    path: `${PATH}/${noun}`,
    id: `queue.${verb}`,
    summary,
    needs: may("read", "append"),
    query: {},
    body: { receipts: Type.Array(TEXT, { maxItems: MAX_MESSAGES }), ...fields },
    reply: QUEUE_SCHEMAS.settled,
    answer: async (jobs, params) => ({ counted: await settle(jobs, params) }),
  };
}

function deadLetterRoute(verb: "redrive" | "discard", summary: string): QueueRoute<{ ids?: number[] }> {
  return {
    method: "POST",
    path: `${PATH}/dead-letters/${verb}`,
    id: `queue.deadLetter.${verb}`,
    summary,
    needs: may("read", "append"),
    query: {},
    body: { ids: optional(Type.Array(whole(1), { maxItems: MAX_IDS })) },
    reply: closed({ count: COUNT }),
    answer: async (jobs, { ids }, signal) => ({ count: await jobs[verb]({ ids, signal }) }),
  };
}
