import { streamKey, WHOLE_TENANT } from "../../../packages/vlog/index/keys.ts";
import { BEING_IMPORTED } from "../../../packages/vlog/index/refusals.ts";
import { invalid, WeftlogError } from "../../../packages/wire/errors.ts";
import { checkName } from "../../../packages/wire/names.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { ReadRequest } from "../../../packages/wire/requests.ts";
import type { Caller } from "./log-service.ts";
import type { OpenLog } from "./open-log.ts";
import { requireShards } from "./placements.ts";
import { enter, enterAt, isImported, type Visit, withPosition } from "./visit.ts";

/** Reads a page, and if asked to, waits for its first match. */
export async function read(log: OpenLog, caller: Caller, request: ReadRequest, signal?: AbortSignal): Promise<Page> {
  const deadlineMs = performance.now() + (request.waitMs ?? 0);
  let visit = await enterAt(log, caller, request.tenant, request.position);
  await withPosition(log, () => prepare(visit, request));
  for (let { after } = request; ;) {
    // Watching starts before the read, so that nothing can slip in between.
    const change = request.waitMs ? watch(visit, request) : undefined;
    try {
      const query = { ...request, after, tenant: visit.tenant.id, bookPrefix: visit.rights.grant.bookPrefix };
      const page = await withPosition(log, () => log.read(query));
      const leftMs = deadlineMs - performance.now();
      const isOver = leftMs <= 0 || signal?.aborted || page.cursor + 1 >= (request.before ?? Infinity);
      if (page.count > 0 || page.backward || change === undefined || isOver) return page;
      after = page.cursor;
      await change.wait(Math.min(leftMs, (visit.rights.grant.expiresAt ?? Infinity) - Date.now()), signal);
    } finally {
      change?.stop();
    }
    visit = await enter(log, caller, request.tenant);
  }
}

async function prepare(visit: Visit, request: ReadRequest): Promise<void> {
  const { log, tenant, rights } = visit;
  const isLost = (seq: number): boolean => log.state.isLost(seq) && !isImported(visit, seq);
  const { book, after } = request;
  if (book !== undefined) checkName("book", "book", book);
  for (const tag of request.tags ?? []) checkName("label", "tag", tag);
  if (request.direction === "backward" && request.waitMs) throw invalid("wait", "does not go with a backward read");
  rights.require("read", book);
  if (tenant.importingAt !== undefined) throw WeftlogError.from(BEING_IMPORTED);
  if (request.shards !== undefined) await requireShards(log, "shard", request.shards);
  if (after !== undefined && (after > log.position || isLost(after))) await log.reach(after);
  // A backward page's cursor is one more than a seq.
  if (request.direction === "backward" && isLost((request.before ?? 0) - 1)) await log.reach(request.before! - 1);
  if (book !== undefined && request.position !== undefined) await log.find(() => log.catalog.book(tenant.id, book));
}

interface Change {
  wait(ms: number, signal: AbortSignal | undefined): Promise<void>;
  stop(): void;
}

function watch({ log, tenant }: Visit, { book }: ReadRequest): Change {
  const id = book === undefined ? WHOLE_TENANT : (log.catalog.book(tenant.id, book)?.id ?? WHOLE_TENANT);
  let hasChanged = false;
  let wake = (): void => void (hasChanged = true);
  const stop = log.role.watchers.watch(tenant.id, streamKey(tenant.id, id), () => wake());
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
