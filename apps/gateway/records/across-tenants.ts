/** Reads and the feed of changes across a log's tenants. They count against no tenant's quotas. */
import { setTimeout as sleep } from "node:timers/promises";
import type { Params, Result } from "../../../packages/wire/calls.ts";
import type { ChangesPage, WatchedStream } from "../../../packages/wire/changes.ts";
import { checkText, longerPrefix } from "../../../packages/wire/names.ts";
import type { Page } from "../../../packages/wire/page.ts";
import { continued, type ReadRequest, type RecordFilter } from "../../../packages/wire/requests.ts";
import type { Rights } from "../../../packages/wire/rights.ts";
import { authorizeAcross } from "../auth/across-tenants.ts";
import { withPosition } from "../auth/tenant-context.ts";
import { BudgetChain } from "../fairness/byte-budget.ts";
import type { Principal } from "../log/log-service.ts";
import type { OpenLog } from "../log/open-log.ts";
import { checkFilter, isFinal, withinReach } from "./read.ts";

/** A waiting reader looks at a busy log at most this often, so that other tenants' commits do not each cost it a look. */
const LOOK_EVERY_MS = 2;
/**
 * A look may hold something for each of the log's tenants, so a token has only this many under way in each of four
 * lanes. Pages and the feed have separate lanes, since a page may wait for storage. So have looks from near the log's
 * end and from further back, so that a wake-up does not wait for the token's scans.
 */
export const LOOKS_AT_ONCE: number = 4;
const NEAR_SEQS = 8192;

/** A request across tenants, on a gateway that indexes its log. */
export interface AcrossContext {
  log: OpenLog;
  principal: Principal;
  signal: AbortSignal | undefined;
}

/** What a request may see: `tenantPrefix` is the narrower of the token's and the one that was asked for. */
interface Reach {
  rights: Rights;
  tenantPrefix: string;
}

interface Search<Answer> {
  kind: "page" | "feed";
  askedPrefix: string | undefined;
  waitMs: number | undefined;
  /** The seq past which the next look searches. */
  after: () => number;
  prepare: (reach: Reach) => Promise<void>;
  look: (reach: Reach) => Promise<Look<Answer>>;
}

interface Look<Answer> {
  answer: Answer;
  /** Whether it is the answer, however long the caller could still wait. */
  isFinal: boolean;
}

export async function serveReadAcross(context: AcrossContext, request: ReadRequest): Promise<Page> {
  const { vlog } = context.log;
  const { after, before = 0, position, shards, across } = request;
  let next = request;
  const prepare = async ({ rights }: Reach): Promise<void> => {
    checkStream(rights, request);
    if (shards !== undefined) await vlog.requireShards("shard", shards);
    await vlog.reach(position);
    if (after !== undefined) await vlog.reach(after);
    // A backward page's cursor is one more than a seq.
    if (request.direction === "backward" && vlog.isLost(before - 1)) await vlog.reach(before - 1);
  };
  const look = async ({ rights, tenantPrefix }: Reach): Promise<Look<Page>> => {
    const page = await vlog.readAcross({ ...withinReach(rights, next), across: { tenantPrefix } }, context.signal);
    next = continued(next, page);
    return { answer: page, isFinal: isFinal(request, page) };
  };
  const [askedPrefix, { waitMs }] = [across!.tenantPrefix, request];
  return lookUntilFound(context, { kind: "page", askedPrefix, waitMs, after: () => next.after ?? 0, prepare, look });
}

export function serveChanges(context: AcrossContext, params: Params<"all.changes">): Promise<ChangesPage> {
  const { vlog } = context.log;
  const { waitMs, partition, tenantPrefix: askedPrefix } = params;
  let { after } = params;
  const prepare = async ({ rights }: Reach): Promise<void> => {
    checkFilter(rights, { partition });
    for (const stream of params.streams) checkStream(rights, stream);
    if (waitMs === undefined) await vlog.reach();
    await vlog.reach(after);
  };
  const look = async ({ rights, tenantPrefix }: Reach): Promise<Look<ChangesPage>> => {
    const streams = params.streams.map((stream) => withinReach(rights, stream));
    const page = await vlog.readChanges({ after, streams, partition, tenantPrefix }, context.signal);
    after = page.cursor;
    return { answer: page, isFinal: page.tenants.length > 0 || page.more };
  };
  return lookUntilFound(context, { kind: "feed", askedPrefix, waitMs, after: () => after, prepare, look });
}

export async function serveFind(context: AcrossContext, params: Params<"all.find">): Promise<Result<"all.find">> {
  const { vlog } = context.log;
  const { rights, tenantPrefix } = await reachOf(context, params.tenantPrefix);
  rights.require("read");
  await vlog.reach();
  return { tenants: vlog.findTenants(params.ids, tenantPrefix) };
}

/** Looks again whenever the log has moved, until the answer is final or the time is up. Each look is authorized. */
async function lookUntilFound<Answer>(
  context: AcrossContext,
  { kind, askedPrefix, waitMs = 0, after, prepare, look }: Search<Answer>,
): Promise<Answer> {
  const { log, principal, signal = new AbortController().signal } = context;
  const caller = "token" in principal ? principal.token : principal.grant.id;
  const endMs = performance.now() + waitMs;
  await prepare(await reachOf(context, askedPrefix)).catch((error: unknown) => {
    throw withPosition(log.vlog, error);
  });
  for (let wokenMs = -Infinity; ; wokenMs = performance.now()) {
    const distance = log.vlog.position - after() <= NEAR_SEQS ? "near" : "far";
    const turns = new BudgetChain(log.looks, `${kind} ${distance} ${caller}`);
    await turns.reserve(1, signal);
    // Whatever is indexed from here on, be it a revocation, ends the wait below at once.
    const { position } = log.vlog;
    let reach: Reach;
    let found: Look<Answer>;
    try {
      reach = await reachOf(context, askedPrefix);
      found = await look(reach);
    } finally {
      turns.give(1);
    }
    const leftMs = endMs - performance.now();
    if (found.isFinal || leftMs <= 0 || signal.aborted) return found.answer;
    // Waking when the token expires lets the next round refuse it.
    await log.vlog.waitForLog(
      position,
      Math.min(leftMs, (reach.rights.grant.expiresAt ?? Infinity) - Date.now()),
      signal,
    );
    const restMs = wokenMs + LOOK_EVERY_MS - performance.now();
    if (restMs > 0) await sleep(restMs);
    if (signal.aborted) return found.answer;
  }
}

async function reachOf({ log, principal }: AcrossContext, asked: string = ""): Promise<Reach> {
  const rights = await authorizeAcross(log, principal);
  checkText("tenantPrefix", asked);
  const tenantPrefix = longerPrefix(asked, rights.grant.tenantPrefix ?? "");
  if (tenantPrefix === undefined) throw rights.outOfReach();
  return { rights, tenantPrefix };
}

function checkStream(rights: Rights, stream: WatchedStream & Pick<RecordFilter, "partition">): void {
  checkFilter(rights, stream);
  rights.require("read", stream.book);
}
