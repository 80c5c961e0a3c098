import { awaited, eagerly, type Steps } from "../../../packages/primitives/maybe-promise.ts";
import { BEING_IMPORTED } from "../../../packages/vlog/contract.ts";
import type { Count, Params } from "../../../packages/wire/calls.ts";
import { invalid, WeftlogError } from "../../../packages/wire/errors.ts";
import { checkName, checkText, longerPrefix } from "../../../packages/wire/names.ts";
import type { Page } from "../../../packages/wire/page.ts";
import { continued, type ReadRequest } from "../../../packages/wire/requests.ts";
import { forbidden, type Rights } from "../../../packages/wire/rights.ts";
import { authorize, authorizeAt, isImported, type TenantContext, withPosition } from "../auth/tenant-context.ts";
import type { Principal } from "../log/log-service.ts";
import { findFresh, type OpenLog } from "../log/open-log.ts";
import { checkAux, withAux } from "./auxiliary.ts";
import { countRead, withinRate } from "./rate-accounting.ts";
import type { ReadTrace } from "./read-trace.ts";

/** Reads a page, and with `waitMs` waits for its first match. A read that needs no wait is synchronous. */
export function* serveRead(
  log: OpenLog,
  principal: Principal,
  request: ReadRequest,
  signal: AbortSignal | undefined,
  trace: ReadTrace | undefined,
): Steps<Page> {
  const { vlog } = log;
  const startMs = performance.now();
  const reaching = authorizeAt(log, principal, request.tenant, request.position);
  trace?.waitsFor("barrier", reaching);
  let context = yield* awaited(reaching);
  if (trace) trace.victim = context.tenant.id;
  for (let next = request; ; context = yield* awaited(authorize(log, principal, request.tenant))) {
    try {
      if (next === request) yield* prepare(context, request, trace);
      const turn = vlog.takeTurn(context.tenant);
      trace?.waitsFor("turn", turn);
      yield turn;
      const page = yield* awaited(
        vlog.read(context.tenant, withinRate(context, withinReach(context.rights, next)), signal, trace?.waited),
      );
      const leftMs =
        isFinal(request, page) || signal?.aborted ? 0 : startMs + waitMsOf(context, request) - performance.now();
      if (leftMs <= 0) {
        return countRead(context, request, request.aux ? yield* awaited(withAux(context, page, request.aux)) : page);
      }
      next = continued(next, page);
      // Waking when the token expires lets the next round refuse it.
      const timeoutMs = Math.min(leftMs, (context.rights.grant.expiresAt ?? Infinity) - Date.now());
      const wait = { book: request.book, tags: context.rights.grant.tags, position: page.position, timeoutMs };
      const change = vlog.waitForChange(context.tenant.id, wait, signal);
      trace?.waitsFor("poll", change);
      yield change;
    } catch (error) {
      throw withPosition(vlog, error);
    }
  }
}

export async function serveCount(
  context: TenantContext & { trace?: ReadTrace | undefined },
  filter: Params<"tenant.count">,
): Promise<Count> {
  const { trace } = context;
  await eagerly(prepare(context, filter, trace));
  return context.vlog.count(context.tenant, withinReach(context.rights, filter), context.signal, trace?.waited);
}

/** Whether the page is the answer, however long the reader could still wait. */
export function isFinal({ waitMs, before = Infinity }: ReadRequest, page: Page): boolean {
  return !waitMs || page.count > 0 || page.more || page.backward || page.cursor + 1 >= before;
}

/**
 * `idleWaitMs` counts while no record at all, matching or not, has come past the reader's cursor. It always counts for
 * a narrow token, or the time of an empty page would show whether there are records that it may not see.
 */
function waitMsOf(
  { vlog, tenant, rights }: TenantContext,
  { book, after = 0, waitMs = 0, idleWaitMs = 0 }: ReadRequest,
): number {
  const seesAll = book === undefined ? rights.isWhole : rights.grant.tags === undefined;
  return idleWaitMs > waitMs && !(seesAll && vlog.hasRecordsAfter(tenant.id, book, after)) ? idleWaitMs : waitMs;
}

/** Narrows a read that has passed `checkFilter` to the books and the tags that the token reaches. */
export function withinReach<Filter extends Partial<ReadRequest>>({ isWhole, grant }: Rights, request: Filter): Filter {
  if (isWhole) return request;
  const tags = request.tags?.length || request.latest ? request.tags : grant.tags;
  if (request.book !== undefined) return tags === request.tags ? request : { ...request, tags };
  const bookPrefix = longerPrefix(request.bookPrefix ?? "", grant.bookPrefix ?? "");
  return { ...request, tags, bookPrefix, books: grant.books, hidden: request.hidden && grant.tags === undefined };
}

export function checkTags(rights: Rights, tags: readonly string[]): void {
  for (const tag of tags) {
    checkName("label", "tag", tag);
    rights.requireTag(tag);
  }
}

export function checkFilter(rights: Rights, filter: Partial<ReadRequest>): void {
  const { book, tags = [], key, partition, bookPrefix } = filter;
  if (book !== undefined) checkName("book", "book", book);
  else if (rights.grant.isForSharedBooks) throw forbidden("a service token reads shared books only one at a time");
  checkTags(rights, tags);
  if (key !== undefined) checkName("label", "key", key);
  if (partition !== undefined && [partition.index].flat().some((index) => index >= partition.of)) {
    throw invalid("partition", "must have an index below its number of partitions");
  }
  if (bookPrefix === undefined) return;
  if (book !== undefined) throw invalid("bookPrefix", "goes only with a read across a tenant");
  checkText("bookPrefix", bookPrefix);
  if (longerPrefix(bookPrefix, rights.grant.bookPrefix ?? "") === undefined) rights.require("read", bookPrefix);
}

/** Checks the request, and waits until the index knows all that the request refers to. */
function* prepare(context: TenantContext, request: ReadRequest, trace: ReadTrace | undefined): Steps<void> {
  const { log, vlog, tenant, rights } = context;
  const isLost = (seq: number): boolean => vlog.isLost(seq) && !isImported(context, seq);
  const { book, after, before = 0 } = request;
  checkFilter(rights, request);
  if (request.partition?.by === "tenant") throw invalid("partition", "can be by tenant only in a read across tenants");
  if (request.aux !== undefined) checkAux(rights, "aux", request.aux);
  if (request.direction === "backward" && request.waitMs) throw invalid("wait", "does not go with a backward read");
  rights.require("read", book);
  if (tenant.importingAt !== undefined) throw WeftlogError.from(BEING_IMPORTED);
  if (request.shards !== undefined) yield vlog.requireShards("shard", request.shards);
  // `reach` fails for a seq that was lost, or that lies past the log's end.
  if (after !== undefined && (after > vlog.position || isLost(after))) {
    const reaching = vlog.reach(after);
    trace?.waitsFor("barrier", reaching);
    yield reaching;
  }
  // A backward page's cursor is one more than a seq.
  if ((request.latest || request.direction === "backward") && isLost(before - 1)) yield vlog.reach(before - 1);
  if (book !== undefined && request.position !== undefined) yield findFresh(vlog, () => vlog.book(tenant.id, book));
  if (request.aux !== undefined) yield log.aux().loaded;
}
