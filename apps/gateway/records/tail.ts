import type { MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import type { BookRow, VirtualLogs } from "../../../packages/vlog/contract.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { ReadRequest } from "../../../packages/wire/requests.ts";
import { lookUp, type TenantContext } from "../auth/tenant-context.ts";
import { hasExpired } from "../auth/tokens.ts";
import type { BookTail } from "../contract/service.ts";
import type { Principal } from "../log/log-service.ts";
import type { OpenLog } from "../log/open-log.ts";
import type { RecordMetrics } from "./metrics.ts";
import { countRead } from "./rate-accounting.ts";

/** A tail ends after this long, so that a subscriber whose book has gone quiet falls back to a long wait. */
const TAIL_MS = 5000;

/** What a reader may read, as of one version of the catalog. */
interface Permit {
  context: TenantContext;
  book: BookRow;
  catalogVersion: number;
}

export function openTail(
  log: OpenLog,
  principal: Principal,
  request: ReadRequest,
  metrics: RecordMetrics,
  wake: () => void,
): BookTail | undefined {
  const { tags, key, partition, shards, since, before, aux } = request;
  const isWholeBook = !tags?.length && (key ?? partition ?? shards ?? since ?? before ?? aux) === undefined;
  const permit = isWholeBook ? permitFor(log, principal, request) : undefined;
  return permit && new Tail(permit, principal, request, metrics, wake);
}

/** There is none for a reader who is held to a read rate, since only `serveRead` paces a reader. */
function permitFor(log: OpenLog, principal: Principal, request: ReadRequest): Permit | undefined {
  const { vlog } = log;
  const context = lookUp(log, principal);
  if (context?.tenant.name !== request.tenant || request.book === undefined) return undefined;
  const { tenant, rights } = context;
  const isRefused = rights.refusal("read", request.book) ?? rights.refusalOfTag(undefined);
  const book = isRefused ? undefined : vlog.book(tenant.id, request.book);
  const isPaced = !rights.isService && vlog.quota(tenant).readBytesPerSecond !== undefined;
  return book && !isPaced && tenant.importingAt === undefined
    ? { context, book, catalogVersion: vlog.catalogVersion }
    : undefined;
}

class Tail implements BookTail {
  hasChanged: boolean = true;
  private isOver: boolean = false;
  private permit: Permit;
  private readonly vlog: VirtualLogs;
  private readonly principal: Principal;
  private readonly request: ReadRequest;
  private readonly metrics: RecordMetrics;
  private readonly timer: NodeJS.Timeout;
  private readonly stopWatching: () => void;

  constructor(permit: Permit, principal: Principal, request: ReadRequest, metrics: RecordMetrics, wake: () => void) {
    const { vlog, tenant, rights } = permit.context;
    this.permit = permit;
    this.vlog = vlog;
    this.principal = principal;
    this.request = request;
    this.metrics = metrics;
    const changed = (): void => {
      if (!this.hasChanged) wakeSoon(wake);
      this.hasChanged = true;
    };
    const end = (): void => {
      this.isOver = true;
      changed();
    };
    this.stopWatching = vlog.watch(tenant.id, permit.book, changed);
    this.timer = setTimeout(end, Math.min(TAIL_MS, (rights.grant.expiresAt ?? Infinity) - Date.now()));
  }

  takeTurn(): MaybePromise<void> {
    return this.vlog.takeTurn(this.permit.context.tenant);
  }

  read(after: number, limit: number, maxBytes: number): Page | undefined {
    this.hasChanged = false;
    if (this.isOver || !this.vlog.isServing || !this.renewPermit()) return undefined;
    const { context, book } = this.permit;
    const page = this.vlog.readTail({ tenant: context.tenant, book, after, limit, maxBytes });
    return page && this.metrics.read(this.request.tenant, countRead(context, this.request, page));
  }

  close(): void {
    clearTimeout(this.timer);
    this.stopWatching();
  }

  /** Says whether the reader may still read the very book that is watched. */
  private renewPermit(): boolean {
    const { context, book, catalogVersion } = this.permit;
    if (catalogVersion === this.vlog.catalogVersion) return !hasExpired(context.rights.grant);
    const renewed = permitFor(context.log, this.principal, this.request);
    if (renewed?.book.id !== book.id) return false;
    this.permit = renewed;
    return true;
  }
}

const due: (() => void)[] = [];

/**
 * Readers are woken together, so that their pages share bundles, and after the verdicts of the same commit have left.
 */
function wakeSoon(wake: () => void): void {
  if (due.push(wake) === 1) setImmediate(() => due.splice(0).forEach((each) => each()));
}
