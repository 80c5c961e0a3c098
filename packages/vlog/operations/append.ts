/** An append's way from the contract to the writer: the checks that can refuse it before its body is stored. */

import { invariant } from "../../primitives/invariant.ts";
import { awaited, eagerly, type Steps } from "../../primitives/maybe-promise.ts";
import { NO_BYTES } from "../../wire/bytes.ts";
import { invalid, type Problem, WeftlogError } from "../../wire/errors.ts";
import { NO_OP_FRAME } from "../../wire/frame.ts";
import { unpackRefusals } from "../../wire/refusals.ts";
import { type AppendRequest, type Verdict } from "../../wire/requests.ts";
import { type Grant, Rights } from "../../wire/rights.ts";
import type { Origins, ProducerRow, TenantRow } from "../index/catalog.ts";
import { importPart } from "../index/frame-header.ts";
import { type Judgement, judgeRepeat, livingProducer } from "../index/judge.ts";
import type { Decision } from "../index/log-index.ts";
import { noSuchBook, overQuota } from "../index/refusals.ts";
import { byteText, producerKey } from "../index/store/keys.ts";
import { countProducers, quotaOf } from "../index/usage.ts";
import type { Blame } from "../interference/meter.ts";
import { admit, type Admitted, type BookUse, checkRecords, type FrameSender } from "../write/admit.ts";
import type { Frame } from "../write/shard-writer.ts";
import type { OperationContext } from "./context.ts";
import { producerOfKey } from "./idempotency-key.ts";
import { mayUseShard, placementVersion, requireShards, shardOfFrame } from "./placement.ts";
import type { StorageQuota } from "./storage-quota.ts";

/** Log time stands still while nothing is written. Past this age it is moved on, so that idle producers expire. */
const STALE_LOG_TIME_MS = 60_000;
/** Up to this size a frame takes less time to check than to queue. */
const SMALL_FRAME_BYTES = 4096;
/** A larger frame has its records checked in slices. The SDK sends one only for a single large append. */
const QUICK_FRAME_BYTES = 2 * 1024 * 1024;

export interface JudgedFrame {
  verdict: Verdict;
  /** For a traced frame, whom it waited behind. That names other tenants, so it must never reach the sender. */
  blames?: Blame[] | undefined;
}

/** One append, with the seqs and times that its records had in another log. */
export interface ImportedRecords extends Origins {
  frame: Uint8Array;
}

/** What is known of a frame before it is read. */
interface Sender extends FrameSender {
  /** The key of its producer's row. */
  key: string | undefined;
}

/** See the contract. Such a frame cannot hold up other tenants, so it needs no turn, and its time is not measured. */
export function tryAppend(
  context: OperationContext,
  storageQuota: StorageQuota,
  tenant: TenantRow,
  request: AppendRequest,
  grant: Grant,
  answer: (outcome: Verdict | Problem) => void,
): boolean {
  let frame: Frame | undefined;
  try {
    frame = lightFrameOf(context, storageQuota, tenant, request, grant);
  } catch {
    // `append` fails in the same way, and reports it.
  }
  if (frame === undefined) return false;
  context.role.submit(frame, (decision) =>
    answer("problem" in decision ? decision.problem : verdictOf(context, tenant, judgementOf(decision))),
  );
  return true;
}

function lightFrameOf(
  context: OperationContext,
  storageQuota: StorageQuota,
  tenant: TenantRow,
  request: AppendRequest,
  grant: Grant,
): Frame | undefined {
  const { frame, producer } = request;
  const isPlain = request.idempotencyKey === undefined && request.shard === undefined && !request.traces?.length;
  if (!isPlain || frame.length > SMALL_FRAME_BYTES || context.closed || storageQuota.limits(tenant)) return undefined;
  if (!context.role.isLight(tenant.id) || context.hasWaitingWork(tenant)) return undefined;
  const sender = senderOf(context, tenant, request, producer, grant);
  if (exceedsProducers(context, tenant, sender) || repeatOf(context, sender) !== undefined) return undefined;
  const admitted = admit(frame, producer ? sender : requiringBooks(context, sender));
  const isSound = admitted.stubs.length === 0 && (producer !== undefined || admitted.appends === 1);
  return isSound ? frameOf(context, request, sender, admitted, true) : undefined;
}

export function append(
  context: OperationContext,
  storageQuota: StorageQuota,
  tenant: TenantRow,
  request: AppendRequest,
  grant: Grant,
): Promise<JudgedFrame> {
  return Promise.resolve(eagerly(checkAndSubmit(context, storageQuota, tenant, request, grant)));
}

/** A frame that need not wait reaches the writer synchronously, so the frames that arrive together share a batch. */
function* checkAndSubmit(
  context: OperationContext,
  storageQuota: StorageQuota,
  tenant: TenantRow,
  request: AppendRequest,
  grant: Grant,
): Steps<JudgedFrame | Promise<JudgedFrame>> {
  const { role, largeFrames } = context;
  const { frame } = request;
  const producer =
    request.idempotencyKey === undefined
      ? request.producer
      : yield* awaited(producerOfKey(context, tenant, request, grant));
  const sender = senderOf(context, tenant, request, producer, grant);
  if (request.shard !== undefined) yield requireShards(context, "shard", [request.shard]);
  const turn = context.takeTurn(tenant, frame.length <= SMALL_FRAME_BYTES);
  if (turn !== undefined) yield turn;
  if (frame.length > QUICK_FRAME_BYTES) {
    sender.faults = yield* awaited(largeFrames.join(tenant.name, () => context.inSlices(tenant, checkRecords(frame))));
  } else if (largeFrames.isBusy(tenant.name)) {
    // Waiting behind the large frame keeps a producer's frames in order.
    yield largeFrames.join(tenant.name, () => Promise.resolve());
  }
  if (exceedsProducers(context, tenant, sender)) yield refuseNewProducer(context, tenant, sender);
  const repeat = repeatOf(context, sender);
  if (repeat !== undefined) {
    if ("code" in repeat) throw WeftlogError.from(repeat);
    return { verdict: verdictOf(context, tenant, repeat) };
  }
  const admitted = request.producer
    ? role.meter.run(tenant.id, () => admit(frame, sender))
    : yield* admitUnnumbered(context, frame, sender);
  if (!storageQuota.limits(tenant)) return submit(context, tenant, request, sender, admitted);
  const { refusals, release } = yield* awaited(storageQuota.reserve(tenant, admitted));
  try {
    if (!request.producer && refusals.has(0)) throw WeftlogError.from(refusals.get(0)!);
    for (const { field } of refusals.values()) role.meter.ledger.refused(tenant.id, field!);
    const fitting = refusals.size === 0 ? admitted : admit(frame, { refusals, ...sender });
    return yield* awaited(submit(context, tenant, request, sender, fitting));
  } finally {
    release();
  }
}

export async function importRecords(
  context: OperationContext,
  tenant: number,
  records: ImportedRecords,
): Promise<void> {
  const admitted = admit(records.frame, { tenant, isImport: true });
  if (admitted.stubs[0] !== undefined) throw WeftlogError.from(admitted.stubs[0].problem);
  if (admitted.appends !== 1 || records.seqs.length !== admitted.slots || records.times.length !== admitted.slots) {
    throw invalid("frame", "must be one append, with a seq and a time for each record");
  }
  const decision = await context.submit({ tenant, ...importPart(admitted, records), isData: true, needsSpace: true });
  const [refusal] = unpackRefusals(judgementOf(decision).refusals);
  if (refusal !== undefined) throw WeftlogError.from(refusal.problem);
}

function submit(
  context: OperationContext,
  tenant: TenantRow,
  request: AppendRequest,
  sender: Sender,
  admitted: Admitted,
): Promise<JudgedFrame> {
  const frame = frameOf(context, request, sender, admitted, false);
  return context.submit(frame).then((decision) => ({
    verdict: verdictOf(context, tenant, judgementOf(decision)),
    blames: frame.traces && context.role.meter.blamesOf(frame.traces),
  }));
}

function frameOf(
  context: OperationContext,
  request: AppendRequest,
  { tenant, key }: Sender,
  { slots, holes, header, body, appends }: Admitted,
  isLight: boolean,
): Frame {
  const producer = request.producer && key;
  const shard = request.shard ?? (request.producer ? request.target : shardOfFrame(context, tenant, request.frame));
  const traces = request.traces?.length ? request.traces : undefined;
  const isData = appends > 0;
  return { tenant, slots, holes, header, body, producer, shard, traces, isLight, isData, needsSpace: true };
}

function judgementOf(decision: Decision): Judgement {
  if ("problem" in decision) throw WeftlogError.from(decision.problem);
  invariant("judgement" in decision, "a frame of appends gets a judgement");
  return decision.judgement;
}

function verdictOf(
  context: OperationContext,
  tenant: TenantRow,
  { outcome, first, time, refusals }: Judgement,
): Verdict {
  const { position } = context.role.index;
  return { outcome, first, time, refusals, position, placementVersion: placementVersion(context, tenant) };
}

function senderOf(
  context: OperationContext,
  tenant: TenantRow,
  { shard }: AppendRequest,
  producer: FrameSender["producer"],
  grant: Grant,
): Sender {
  const rights = new Rights(grant);
  const isFree = rights.mayAppendAnything && shard === undefined;
  const forbids = isFree ? undefined : checkOfBooks(context, tenant, shard, rights);
  return { tenant: tenant.id, producer, key: producer && producerKey(tenant.id, producer.id), forbids, rights };
}

function checkOfBooks(
  { catalog, role }: OperationContext,
  tenant: TenantRow,
  shard: string | undefined,
  rights: Rights,
): FrameSender["forbids"] {
  return (name: string, use: BookUse): Problem | undefined => {
    if (use !== "lead") return rights.refusal(use === "append" ? "append" : "read", name);
    if (shard === undefined) return undefined;
    const book = catalog.book(tenant.id, name);
    if (book === undefined || mayUseShard(role.state, book, shard)) return undefined;
    return invalid("shard", `is not among the shards of book ${JSON.stringify(name)}`).toProblem();
  };
}

function producerRowOf({ catalog, role }: OperationContext, { key }: Sender): ProducerRow | undefined {
  return key === undefined ? undefined : livingProducer(catalog, key, role.index.steadyTime);
}

/** A repeated frame is not written again. It gets its first verdict, even if books or quotas have changed since. */
function repeatOf(context: OperationContext, sender: Sender): Judgement | Problem | undefined {
  const row = producerRowOf(context, sender);
  const { number = 0, digest = NO_BYTES } = sender.producer ?? {};
  return row !== undefined && number < row.next ? judgeRepeat(row, number, byteText(digest)) : undefined;
}

/** Whether the sender is a new producer, and the tenant has as many as its quota allows. */
function exceedsProducers(context: OperationContext, tenant: TenantRow, sender: Sender): boolean {
  const { producers: limit } = quotaOf(context.catalog, tenant);
  if (limit === undefined || sender.producer === undefined || producerRowOf(context, sender)) return false;
  return countProducers(context.catalog, tenant.id, context.role.index.steadyTime) >= limit;
}

/**
 * Brings the index and log time up to date, and refuses the producer if there is still no room for it. The index would
 * refuse its frame too, but only after the body had been stored.
 */
async function refuseNewProducer(context: OperationContext, tenant: TenantRow, sender: Sender): Promise<void> {
  if (Date.now() - context.role.state.time < STALE_LOG_TIME_MS) await context.reach();
  else await context.submit({ tenant: tenant.id, ...admit(NO_OP_FRAME, { tenant: tenant.id }), needsSpace: true });
  if (!exceedsProducers(context, tenant, sender)) return;
  throw WeftlogError.from(overQuota("producers", quotaOf(context.catalog, tenant).producers!));
}

/**
 * A producer's frame must be written even if it is refused, to use up its number. A frame without a number, as from
 * HTTP, is refused here and never written.
 */
function* admitUnnumbered(context: OperationContext, frame: Uint8Array, sender: Sender): Steps<Admitted> {
  const strict = requiringBooks(context, sender);
  let admitted = context.role.meter.run(sender.tenant, () => admit(frame, strict));
  if (admitted.appends !== 1) throw invalid("frame", "must hold exactly one append unless it has a producer");
  if (admitted.stubs[0]?.problem.code === "not_found") {
    yield context.reach();
    admitted = admit(frame, strict);
  }
  if (admitted.stubs[0] !== undefined) throw WeftlogError.from(admitted.stubs[0].problem);
  return admitted;
}

/** The same sender, to whom a book that does not exist is forbidden too. */
function requiringBooks(context: OperationContext, sender: Sender): Sender {
  const forbids = (book: string, use: BookUse): Problem | undefined =>
    sender.forbids?.(book, use) ??
    (use === "lead" || context.catalog.book(sender.tenant, book) || repeatOf(context, sender)
      ? undefined
      : noSuchBook(book));
  return { ...sender, forbids };
}
