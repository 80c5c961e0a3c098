/** What the gateway does with a request on its way to the role, without tokens and without promises. */
import { hash } from "node:crypto";
import type { Accounts } from "../../../apps/gateway/quota/accounts.ts";
import { costOf } from "../../../apps/gateway/records/rate-accounting.ts";
import type { LeaderRequest, LeaderReply } from "../../../packages/log/messages.ts";
import type { LogState } from "../../../packages/log/state.ts";
import type { Catalog, TenantRow } from "../../../packages/vlog/index/catalog.ts";
import type { Command, Effect } from "../../../packages/vlog/index/commands.ts";
import { commandPart } from "../../../packages/vlog/index/frame-header.ts";
import type { Judgement } from "../../../packages/vlog/index/judge.ts";
import { noSuchTenant } from "../../../packages/vlog/index/refusals.ts";
import { byteText, keyOfId, streamKey } from "../../../packages/vlog/index/store/keys.ts";
import { countProducers, quotaOf, usageOf } from "../../../packages/vlog/index/usage.ts";
import { resolvePlacement } from "../../../packages/vlog/operations/placement.ts";
import { findNeeds } from "../../../packages/vlog/operations/storage-needs.ts";
import type { StorageQuota } from "../../../packages/vlog/operations/storage-quota.ts";
import type { GatewayRole } from "../../../packages/vlog/role/gateway-role.ts";
import { admit } from "../../../packages/vlog/write/admit.ts";
import type { Placements } from "../../../packages/wire/calls.ts";
import { type Problem, WeftlogError } from "../../../packages/wire/errors.ts";
import type { Page } from "../../../packages/wire/page.ts";
import {
  type AppendRequest,
  PRODUCER_ID_BYTES,
  type ReadRequest,
  type Verdict,
} from "../../../packages/wire/requests.ts";
import type { UsageCall } from "../checkers/history.ts";
import type { Process } from "./process.ts";

export interface OpenLog {
  role: GatewayRole;
  catalog: Catalog;
  state: LogState;
  accounts: Accounts;
  storageQuota: StorageQuota;
}

/** The one that every run has. */
export const TENANT = 1;

/** Runs in a gateway's process, and replies once. */
export type Request<Answer> = (log: OpenLog, reply: (answer: Answer | Problem) => void, process: Process) => void;
type Counts = NonNullable<UsageCall["usage"]>;
export type Reading = Omit<ReadRequest, "tenant"> & { book: string };

/** A rate refuses a frame, as it does over HTTP. Holding one, as for the SDK, takes real timers. */
export function append(tenant: number, request: AppendRequest): Request<Verdict> {
  return afterReaching(tenant, 0, [], (log, reply) => {
    const [account, cost] = [log.accounts.of(tenant), costOf(request)];
    try {
      void account.beginFrame(cost, undefined);
    } catch (error) {
      if (!(error instanceof WeftlogError)) throw error;
      return reply(error.toProblem());
    }
    const end = (answer: Verdict | Problem) => {
      account.endFrame(cost);
      reply(answer);
    };
    const visit = { log, tenant: log.catalog.tenant(tenant)! };
    if (!log.storageQuota.limits(visit.tenant)) return write(visit, request, end);
    count(log, tenant, () => write(visit, request, end));
  });
}

function write(
  visit: { log: OpenLog; tenant: TenantRow },
  request: AppendRequest,
  reply: (answer: Verdict | Problem) => void,
) {
  const { frame, producer, idempotencyKey, shard, target } = request;
  const { role, storageQuota } = visit.log;
  const tenant = visit.tenant.id;
  const digestOf = (data: string | Uint8Array) => hash("sha256", data, "buffer").subarray(0, PRODUCER_ID_BYTES);
  const keyed = idempotencyKey ? { id: digestOf(idempotencyKey), number: 0, digest: digestOf(frame) } : undefined;
  const sender = { tenant, producer: keyed ?? producer };
  const admitted = admit(frame, sender);
  const quota = quotaOf(visit.log.catalog, visit.tenant);
  const needs = () => {
    const steps = findNeeds(role.index, visit.tenant, quota, admitted);
    for (let step = steps.next(); ; step = steps.next()) if (step.done) return step.value;
  };
  const room = storageQuota.limits(visit.tenant) ? storageQuota["take"](tenant, quota, needs()) : undefined;
  const part = room?.refusals.size ? admit(frame, { ...sender, refusals: room.refusals }) : admitted;
  const route = { producer: producer && keyOfId(tenant) + byteText(producer.id), shard: shard ?? target };
  role.submit({ tenant, ...part, ...route, isData: part.appends > 0 }, (decision) => {
    room?.release();
    if ("problem" in decision) return reply(decision.problem);
    const { judgement } = decision as { judgement: Judgement };
    reply({ ...judgement, position: role.index.position, placementVersion: role.state.shardsVersion });
  });
}

export function usage(tenant: number): Request<Counts> {
  const answer = (tags: number, { catalog, role }: OpenLog): Counts | Problem => {
    if (catalog.tenant(tenant) === undefined) return noSuchTenant();
    const { appendedRecords, appendedBytes, storedBytes, books } = usageOf(catalog, tenant);
    const producers = countProducers(catalog, tenant, role.index.steadyTime);
    return { appendedRecords, appendedBytes, storedBytes, books, tags, producers };
  };
  return afterReaching(tenant, undefined, [], (log, reply) => count(log, tenant, (tags) => reply(answer(tags, log))));
}

export function command(wanted: Command, tenant: number = TENANT): Request<Effect> {
  return ({ role }, reply) =>
    role.submit({ tenant, ...commandPart(tenant, wanted) }, (decision) => {
      const effect = "effect" in decision ? decision.effect : (decision as Effect);
      reply(effect.problem ?? effect);
    });
}

export function petition(wanted: LeaderRequest): Request<LeaderReply> {
  const silence: Problem = { code: "outcome_unknown", message: "no orderer answered" };
  return ({ role }, reply) => role.leaderClient.ask(wanted, (ruling) => reply(ruling?.problem ?? ruling ?? silence));
}

export function placements(tenant: number, books: string[]): Request<Placements> {
  return afterReaching(tenant, 0, books, ({ catalog, state }, reply) => {
    const rows = books.map((book) => catalog.book(tenant, book));
    const found = rows.map((row) => (row ? (resolvePlacement(state, row) ?? "anywhere") : "missing"));
    reply({ version: state.shardsVersion, fixed: false, placements: found });
  });
}

/** With `waitMs`, a page that would be empty waits for the book to change, and is read again. */
export function read(tenant: number, request: Reading): Request<Page> {
  const position = request.position === undefined ? undefined : Math.max(request.position, request.after ?? 0);
  return afterReaching(tenant, position, [request.book], ({ role: gateway }, reply, process) => {
    const query = { ...request, tenant };
    if (!request.waitMs) return gateway.read(query, reply);
    let onChange: (() => void) | undefined;
    let hasChanged = false;
    const wake = () => {
      if (!hasChanged) onChange?.();
      hasChanged = true;
      stop();
    };
    const stream = streamKey(tenant, gateway.index.catalog.book(tenant, request.book)!.id);
    const stop = gateway.watchers.watch(tenant, stream, wake);
    process.after(request.waitMs, wake);
    gateway.read(query, (page) => {
      if ("code" in page || page.count > 0 || hasChanged) reply(page);
      else onChange = () => process.host.soon(() => gateway.read(query, reply));
    });
  });
}

/** A gateway that does not know the tenant or one of the books catches up, whatever the position. */
function afterReaching<Answer>(
  tenant: number,
  position: number | undefined,
  books: string[],
  next: Request<Answer>,
): Request<Answer> {
  return (log, reply, process) => {
    const { catalog } = log;
    const knowsAll = catalog.tenant(tenant) && books.every((book) => catalog.book(tenant, book));
    log.role.reach(knowsAll ? position : undefined, (problem) =>
      process.host.soon(() =>
        problem || !catalog.tenant(tenant) ? reply(problem ?? noSuchTenant()) : next(log, reply, process),
      ),
    );
  };
}

/** Calls back with the tenant's tags, once they and its stored bytes know of every trim. */
function count({ role: { index } }: OpenLog, tenant: number, done: (tags: number) => void) {
  index.trimmedBytes.settle(tenant, () => index.tagCounts.recount(tenant, done));
}
