/** Starts one log, for whoever assembles a gateway. The requests that follow go through `contract.ts`. */

import { until } from "../log/until.ts";
import type { BookInfo, Count, ExportedBook } from "../wire/calls.ts";
import { type Problem, WeftlogError } from "../wire/errors.ts";
import { HIDDEN_MARK } from "../wire/names.ts";
import type { Page } from "../wire/page.ts";
import { Rights } from "../wire/rights.ts";
import type { VirtualLogs } from "./contract.ts";
import { listEvents } from "./index/audit.ts";
import { type BookRow, LOG_READERS } from "./index/catalog.ts";
import { namesWithAlias } from "./index/directory-commands.ts";
import { movingTenants, unerased } from "./index/moves.ts";
import { keyOfName, streamKey } from "./index/store/keys.ts";
import { hasDescendants } from "./index/tokens.ts";
import { countProducers, quotaOf, usageOf } from "./index/usage.ts";
import { findTenants, readAcross, readChanges } from "./operations/across-tenants.ts";
import { append, importRecords, tryAppend } from "./operations/append.ts";
import { backupBatches, backupEntries, backupState, liveBatches } from "./operations/backup.ts";
import { bookInfo, countHiddenBooks, floorIfNothingToTrim, lastSeqOfAny } from "./operations/books.ts";
import { writeCommand } from "./operations/command.ts";
import { OperationContext, type TenantScheduler } from "./operations/context.ts";
import { copyOut } from "./operations/copy-out.ts";
import { exportedRows } from "./operations/copy-rows.ts";
import { erasingCommands } from "./operations/erase.ts";
import { listDirectory, listTagFloors, listTenants, listTokens, pageOfBooks } from "./operations/lists.ts";
import { placementVersion, requireShards, resolvePlacement } from "./operations/placement.ts";
import { hasRecordsAfter, runQuery, waitForChange } from "./operations/read.ts";
import { StorageQuota } from "./operations/storage-quota.ts";
import type { IndexQuery } from "./read/page-read.ts";
import { GatewayRole, type GatewayRoleOptions } from "./role/gateway-role.ts";

export { DEFAULT_CACHE_BYTES } from "./cache/body-cache.ts";
export { erasurePolicy } from "./janitor/deadline.ts";
export { faultOfIndex, LmdbIndexStore } from "./index/store/lmdb.ts";
export { InterferenceLedger } from "./interference/ledger.ts";
export { answerFrom, reportCharges } from "./interference/questions.ts";

const FINISH_MS = 15_000;
const STOPPING: Problem = { code: "unavailable", message: "the server is stopping" };

export interface VirtualLogsOptions extends GatewayRoleOptions {
  /** The physical log's name, for messages. */
  logName: string;
  scheduler: TenantScheduler;
  /** Gives the test of whether a record has an auxiliary value of this name. The gateway keeps those values. */
  hasAux: (tenant: number, name: string) => (seq: number) => boolean;
}

export interface RunningLog {
  /** To be given the bus's messages and the clock's ticks, by a `Driver` or the simulator. */
  role: GatewayRole;
  vlog: VirtualLogs;
  /** Takes no more requests, and waits for the frames in flight, for as long as `isOrderly` holds. */
  drain(isOrderly: () => boolean): Promise<void>;
  /** Fails all that waits, and all that comes later. Gives the problem with which they fail. */
  close(reason?: string): Problem;
  /** After `drain` and `close`: writes the index out, so that the next start replays nothing. */
  flush(isOrderly: () => boolean): Promise<void>;
}

export function openVirtualLogs(options: VirtualLogsOptions): RunningLog {
  const role = new GatewayRole(options);
  const context = new OperationContext(role, options.scheduler);
  let deadlineMs = Infinity;
  return {
    role,
    vlog: contractOf(context, options),
    drain(isOrderly) {
      deadlineMs = performance.now() + FINISH_MS;
      context.closed ??= STOPPING;
      return until(() => !isOrderly() || performance.now() > deadlineMs || role.isIdle);
    },
    close: (reason) => context.close(reason === undefined ? STOPPING : unavailable(reason)),
    flush: (isOrderly) => until(() => !isOrderly() || performance.now() > deadlineMs || !role.flush()),
  };
}

function unavailable(reason: string): Problem {
  return { code: "unavailable", message: `${reason}; try again` };
}

/** Binds each call of the contract to the code that does it. */
function contractOf(context: OperationContext, { logName, hasAux, isAlone }: VirtualLogsOptions): VirtualLogs {
  const { role, catalog } = context;
  const { index, state } = role;
  const storageQuota = new StorageQuota(context);
  return {
    isSingleProcess: isAlone,
    get position() {
      return index.position;
    },
    get hasSeveralActiveTenants() {
      return role.weights.isShared;
    },
    get isServing() {
      return context.closed === undefined && role.whyNotServing() === undefined;
    },
    whyNotServing: () => role.whyNotServing(),
    whyNotReady: () => role.whyNotReady(),
    requireServing() {
      const reason = role.whyNotServing();
      if (context.closed || reason !== undefined) throw WeftlogError.from(context.closed ?? unavailable(reason!));
    },
    describe: () => ({ cluster: state.cluster, number: state.log, names: [...state.logs], orderedSeq: state.seq }),
    reach: (position) => context.reach(position),
    isLost: (seq) => state.isLost(seq),

    get catalogVersion() {
      return index.commands;
    },
    logSettings: () => catalog.facts,
    directoryRow: (name) => catalog.directory.get(keyOfName(name)),
    namesWithAlias: (address) => namesWithAlias(catalog, address),
    unerased: () => unerased(catalog),
    isSuspended: (token) => catalog.isSuspended(token),
    tenant: (id) => catalog.tenant(id),
    quota: (tenant) => quotaOf(catalog, tenant),
    token: (tenant, id) => catalog.token(tenant, id),
    hasDescendants: (tenant, id) => hasDescendants(catalog, tenant, id),
    serviceTokens: () => catalog.serviceTokens(),
    // A deleted tenant's books keep their rows until a purge.
    book: (tenant, name) => catalog.tenant(tenant) && catalog.book(tenant, name),
    bookInfo: (tenant, book, tags) => bookInfo(index, tenant, book, tags),
    countHiddenBooks: (tenant, book, most) => countHiddenBooks(index, tenant, book, most),
    lastSeq: (tenant, book, tags) => lastSeqOfAny(index, tenant, book, tags),
    hasRecordsAfter: (tenant, book, seq) => hasRecordsAfter(index, tenant, book, seq),
    floorIfNothingToTrim: (tenant, book, tag, through) => floorIfNothingToTrim(index, tenant, book, tag, through),
    placement: (book) => resolvePlacement(state, book),
    placementState: (tenant) => ({
      version: placementVersion(context, tenant),
      fixed: isAlone && state.shards.size === 1,
    }),

    append: (tenant, request, grant) => append(context, storageQuota, tenant, request, grant),
    tryAppend: (tenant, request, grant, answer) => tryAppend(context, storageQuota, tenant, request, grant, answer),
    importRecords: (tenant, records) => importRecords(context, tenant, records),
    async erase(tenant, erasure, write, signal) {
      for await (const command of erasingCommands(context, tenant, erasure, signal)) await write(command);
    },
    command: (tenant, command, needsSpace = false) => writeCommand(context, storageQuota, tenant, command, needsSpace),
    read(tenant, request, signal, onWait) {
      const query: IndexQuery = { ...request, tenant: tenant.id };
      if (request.onlyAux) query.admits = hasAux(tenant.id, request.aux!);
      if (onWait) query.onWait = onWait;
      return runQuery<Page>(context, tenant, signal, (inTurn, done) => role.read(query, inTurn, done), onWait);
    },
    count: (tenant, filter, signal, onWait) =>
      runQuery<Count>(
        context,
        tenant,
        signal,
        (inTurn, done) => role.count({ ...filter, tenant: tenant.id }, inTurn, done),
        onWait,
      ),
    readTail: (query) => role.readTail(query),
    watch: (tenant, book, wake) => role.watchers.watch(tenant, streamKey(tenant, book.id), wake),
    waitForChange: (tenant, change, signal) => waitForChange(context, tenant, change, signal),
    takeTurn: (tenant) => context.takeTurn(tenant, true),
    nextSlice: (tenant, signal) => context.nextSlice(tenant, signal),
    noteThrottled: (tenant, ms) => role.meter.throttled(tenant, ms),
    noteRefused: (tenant, quota) => role.meter.ledger.refused(tenant, quota),
    explainRead: (tenant, sinceMs, shard) => role.meter.explain(tenant, sinceMs - role.meter.ledger.unseenMs, shard),
    async usage(tenant, countsTags) {
      const tags = await context.recount(tenant, countsTags);
      const { appendedRecords, appendedBytes, readBytes, storedBytes, metadataBytes, books, tokens } = usageOf(
        catalog,
        tenant,
      );
      const producers = countProducers(catalog, tenant, index.steadyTime);
      return { storedBytes, metadataBytes, books, tokens, tags, producers, appendedRecords, appendedBytes, readBytes };
    },

    readAcross: (request, signal) => readAcross(context, request, signal),
    readChanges: (query, signal) => readChanges(context, query, signal),
    findTenants: (ids, prefix) => findTenants(context, ids, prefix),
    waitForLog: (position, timeoutMs, signal) =>
      waitForChange(context, LOG_READERS, { book: undefined, position, timeoutMs }, signal),

    listDirectory: (options) => listDirectory(context, options),
    listTenants: () => listTenants(context),
    listBooks(tenant, grant, options, signal) {
      const rights = new Rights(grant);
      const { hidden, contains = "" } = options;
      const isShown = ({ name }: BookRow): boolean =>
        (hidden || !name.includes(HIDDEN_MARK)) && name.includes(contains) && rights.reaches(name);
      const itemOf = (book: BookRow): BookInfo | undefined =>
        isShown(book) ? bookInfo(index, tenant.id, book, grant.tags) : undefined;
      return pageOfBooks(context, tenant, itemOf, options, signal, grant.tags?.length);
    },
    exportBooks(tenant, options, signal) {
      const itemOf = (book: BookRow): ExportedBook => ({
        ...bookInfo(index, tenant.id, book),
        hasTagFloors: book.hasTagFloors,
      });
      return pageOfBooks(context, tenant, itemOf, options, signal);
    },
    listTokens: (tenant, grant, options, signal) => listTokens(context, tenant, grant, options, signal),
    exportRows: (tenant, through, after) => exportedRows(index, tenant, through, after),
    listAudit: (range) => listEvents(catalog, range),
    listTagFloors: (tenant, book, after) => listTagFloors(index, tenant, book, after),

    get isJanitor() {
      return role.janitor.isChosen;
    },
    movingTenants: () => movingTenants(catalog),
    tenantOrRemains: (id) => catalog.tenants.of(id),
    copyOut: (tenant, cursor) => copyOut(context, tenant, cursor),

    requireShards: (field, names) => requireShards(context, field, names),
    async askLeader(request) {
      const silence: Problem = { code: "outcome_unknown", message: `no orderer of log "${logName}" answered` };
      return context.ask((settle) =>
        role.leaderClient.ask(request, (reply) => settle(reply ? reply.problem : silence, reply?.result)),
      );
    },
    backupState: (erasedAt) => backupState(context, erasedAt),
    liveBatches: (range) => liveBatches(context, range),
    backupEntries: (from) => backupEntries(context, from),
    backupBatches: (range) => backupBatches(context, range),
  };
}
