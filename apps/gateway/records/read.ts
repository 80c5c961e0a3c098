import { BEING_IMPORTED } from "../../../packages/vlog/index/refusals.ts";
import { streamKey, WHOLE_TENANT } from "../../../packages/vlog/index/store/keys.ts";
import type { Query } from "../../../packages/vlog/read/page-read.ts";
import type { Count } from "../../../packages/wire/calls.ts";
import { invalid, WeftlogError } from "../../../packages/wire/errors.ts";
import { checkName, checkText } from "../../../packages/wire/names.ts";
import type { Page } from "../../../packages/wire/page.ts";
import { continued, type ReadRequest, type RecordFilter } from "../../../packages/wire/requests.ts";
import {
  authorize,
  authorizeAt,
  isImported,
  nextSlice,
  recognize,
  takeTurn,
  type TenantContext,
  withPosition,
} from "../auth/tenant-context.ts";
import type { Principal } from "../contract/log-service.ts";
import type { OpenLog } from "../log/log-handle.ts";
import { hasAux, withAux } from "./auxiliary.ts";
import { requireShards } from "./placements.ts";
import { countRead, withinRate } from "./rate-accounting.ts";

/** Reads a page, and if asked to, waits for its first match. */
export async function read(log: OpenLog, caller: Principal, request: ReadRequest, signal?: AbortSignal): Promise<Page> {
  const { waitMs = 0 } = request;
  const idleWaitMs = waitMs && (request.idleWaitMs ?? waitMs);
  const startMs = performance.now();
  let context = await authorizeAt(log, caller, request.tenant, request.position);
  await withPosition(log, () => prepare(context, request));
  if (request.aux !== undefined) await log.aux().loaded;
  for (let next = request; ;) {
    const turn = takeTurn(context);
    if (turn !== undefined) await turn;
    // Watching starts before the read, so that nothing can slip in between.
    const change = waitMs > 0 ? watch(context, request) : undefined;
    try {
      const query = queryOf(context, next);
      const page = await withPosition(log, () =>
        log.read(withinRate(context, query), () => nextSlice({ ...context, signal })),
      );
      const mostMs = page.count === 0 && idleWaitMs > waitMs && isIdle(context, request) ? idleWaitMs : waitMs;
      const leftMs = startMs + mostMs - performance.now();
      const isOver = leftMs <= 0 || signal?.aborted || page.cursor + 1 >= (request.before ?? Infinity);
      if (page.count > 0 || page.more || page.backward || change === undefined || isOver) {
        return countRead(
          context,
          request,
          request.aux === undefined ? page : await withAux(context, page, request.aux),
        );
      }
      next = continued(next, page);
      await change.wait(Math.min(leftMs, (context.rights.grant.expiresAt ?? Infinity) - Date.now()), signal);
    } finally {
      change?.stop();
    }
    context = await authorize(log, caller, request.tenant);
  }
}

/** The page, if `read` would neither wait nor look further into the request. It throws only as `read` would. */
export function readAtOnce(log: OpenLog, caller: Principal, request: ReadRequest): Page | undefined {
  const { role } = log;
  const { book, after = 0, before, position } = request;
  if (book === undefined || request.waitMs || request.shards !== undefined || request.aux !== undefined)
    return undefined;
  if (!log.isServing || !role.hasReached(position) || !role.hasReached(after)) return undefined;
  if (before !== undefined && log.state.isLost(before - 1)) return undefined;
  const context = recognize(log, caller);
  if (context?.tenant.name !== request.tenant || context.tenant.importingAt !== undefined) return undefined;
  if (!log.scheduler.isAlone(context.tenant.name)) return undefined;
  checkFilter(context, request);
  context.rights.require("read", book);
  const page = role.readAtOnce(withinRate(context, { ...request, tenant: context.tenant.id }));
  return page && countRead(context, request, page);
}

export async function count(context: TenantContext, filter: RecordFilter): Promise<Count> {
  await prepare(context, filter);
  return context.log.count(queryOf(context, filter), () => nextSlice(context));
}

function queryOf(context: TenantContext, request: ReadRequest): Query {
  const { tenant, rights } = context;
  const { bookPrefix = "" } = request;
  return {
    ...request,
    tenant: tenant.id,
    admits: request.onlyAux ? hasAux(context, request.aux!) : undefined,
    bookPrefix: rights.reaches(bookPrefix) ? bookPrefix : rights.grant.bookPrefix,
  };
}

function checkFilter({ rights }: TenantContext, { book, tags = [], partition, bookPrefix }: RecordFilter): void {
  if (book !== undefined) checkName("book", "book", book);
  for (const tag of tags) checkName("label", "tag", tag);
  if (partition !== undefined && [partition.index].flat().some((index) => index >= partition.of)) {
    throw invalid("partition", "must have an index below its number of partitions");
  }
  if (bookPrefix === undefined) return;
  if (book !== undefined) throw invalid("bookPrefix", "goes only with a read across a tenant");
  checkText("bookPrefix", bookPrefix);
  if (!rights.grant.bookPrefix?.startsWith(bookPrefix)) rights.require("read", bookPrefix);
}

async function prepare(context: TenantContext, request: ReadRequest): Promise<void> {
  const { log, tenant, rights } = context;
  const isLost = (seq: number): boolean => log.state.isLost(seq) && !isImported(context, seq);
  const { book, after } = request;
  checkFilter(context, request);
  if (request.aux !== undefined) checkName("label", "aux", request.aux);
  if (request.direction === "backward" && request.waitMs) throw invalid("wait", "does not go with a backward read");
  rights.require("read", book);
  if (tenant.importingAt !== undefined) throw WeftlogError.from(BEING_IMPORTED);
  if (request.shards !== undefined) await requireShards(log, "shard", request.shards);
  if (after !== undefined && (after > log.position || isLost(after))) await log.reach(after);
  // A backward page's cursor is one more than a seq.
  const startsAtBefore = request.latest || request.direction === "backward";
  if (startsAtBefore && isLost((request.before ?? 0) - 1)) await log.reach(request.before! - 1);
  if (book !== undefined && request.position !== undefined) await log.find(() => log.catalog.book(tenant.id, book));
}

interface Change {
  wait(ms: number, signal: AbortSignal | undefined): Promise<void>;
  stop(): void;
}

function streamOf({ log, tenant }: TenantContext, { book }: ReadRequest): string {
  const id = book === undefined ? undefined : log.catalog.book(tenant.id, book)?.id;
  return streamKey(tenant.id, id ?? WHOLE_TENANT);
}

/** Whether the read's book, or its tenant, has no record at all past its cursor. */
function isIdle(context: TenantContext, request: ReadRequest): boolean {
  return context.log.role.index.postings.last(streamOf(context, request), request.after ?? 0) === 0;
}

function watch(context: TenantContext, request: ReadRequest): Change {
  let hasChanged = false;
  let wake = (): void => void (hasChanged = true);
  const stop = context.log.role.watchers.watch(context.tenant.id, streamOf(context, request), () => wake());
  const wait = (ms: number, signal: AbortSignal | undefined): Promise<void> =>
    new Promise((resolve) => {
      if (hasChanged) return resolve();
      const timer = setTimeout(() => wake(), Math.ceil(ms));
      wake = (): void => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", wake);
        resolve();
      };
      signal?.addEventListener("abort", wake);
    });
  return { wait, stop };
}
