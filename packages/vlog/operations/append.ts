/** An append's way from the contract to the writer: the checks that can refuse it before its body is stored. */

import { hash } from "node:crypto";
import { invariant } from "../../primitives/invariant.ts";
import { NO_BYTES } from "../../wire/bytes.ts";
import type { Params } from "../../wire/calls.ts";
import { invalid, type Problem, WeftlogError } from "../../wire/errors.ts";
import { NO_OP_FRAME } from "../../wire/frame.ts";
import { checkName } from "../../wire/names.ts";
import { unpackRefusals } from "../../wire/refusals.ts";
import { type AppendRequest, PRODUCER_ID_BYTES, type Verdict } from "../../wire/requests.ts";
import { type Grant, Rights } from "../../wire/rights.ts";
import type { ProducerRow, TenantRow } from "../index/catalog.ts";
import { importPart } from "../index/frame-header.ts";
import { type Judgement, judgeRepeat, livingProducer } from "../index/judge.ts";
import type { Decision } from "../index/log-index.ts";
import { noSuchBook, overQuota } from "../index/refusals.ts";
import { byteText, keyOfId } from "../index/store/keys.ts";
import { countProducers, quotaOf } from "../index/usage.ts";
import type { Blame } from "../interference/meter.ts";
import { admit, type Admitted, type BookUse, checkRecords, type FrameSender } from "../write/admit.ts";
import type { OperationContext } from "./context.ts";
import { digestOfFrame } from "./frame-digest.ts";
import { mayUseShard, placementVersion, requireShards, shardOfFrame } from "./placement.ts";
import type { StorageQuota } from "./storage-quota.ts";

/** Log time stands still while nothing is written. Past this age it is moved on, so that idle producers expire. */
const STALE_LOG_TIME_MS = 60_000;
/** A larger frame has its records checked in slices. The SDK sends one only for a single large append. */
const QUICK_FRAME_BYTES = 2 * 1024 * 1024;

export interface JudgedFrame {
  verdict: Verdict;
  /** For a traced frame, whom it waited behind. That names other tenants, so it must never reach the sender. */
  blames?: Blame[] | undefined;
}

export async function append(
  context: OperationContext,
  storageQuota: StorageQuota,
  tenant: TenantRow,
  request: AppendRequest,
  grant: Grant,
): Promise<JudgedFrame> {
  const { role, largeFrames } = context;
  const { frame, producer } = request;
  const sender: FrameSender = { tenant: tenant.id, producer, forbids: forbidsOf(context, tenant, request, grant) };
  if (request.idempotencyKey !== undefined) sender.producer = await producerOfKey(context, tenant, request);
  if (request.shard !== undefined) await requireShards(context, "shard", [request.shard]);
  const turn = context.takeTurn(tenant);
  if (turn !== undefined) await turn;
  if (frame.length > QUICK_FRAME_BYTES) {
    sender.faults = await largeFrames.join(tenant.name, () => context.inSlices(tenant, checkRecords(frame)));
  } else if (largeFrames.isBusy(tenant.name)) {
    // Waiting behind the large frame keeps a producer's frames in order.
    await largeFrames.join(tenant.name, () => Promise.resolve());
  }
  if (exceedsProducers(context, tenant, sender)) await refuseNewProducer(context, tenant, sender);
  const repeat = repeatOf(context, sender);
  if (repeat !== undefined) {
    return { verdict: verdictOf(context, tenant, "code" in repeat ? { problem: repeat } : { judgement: repeat }) };
  }
  const admitted = producer
    ? role.meter.run(tenant.id, () => admit(frame, sender))
    : await admitUnnumbered(context, frame, sender);
  if (!storageQuota.limits(tenant)) return submit(context, tenant, request, admitted);
  const { refusals, release } = await storageQuota.reserve(tenant, admitted);
  try {
    if (!producer && refusals.has(0)) throw WeftlogError.from(refusals.get(0)!);
    const fitting = refusals.size === 0 ? admitted : admit(frame, { ...sender, refusals });
    return await submit(context, tenant, request, fitting);
  } finally {
    release();
  }
}

export async function importRecords(
  context: OperationContext,
  tenant: number,
  records: Omit<Params<"import.records">, "tenant">,
): Promise<void> {
  const admitted = admit(Buffer.from(records.frame, "base64"), { tenant, isImport: true });
  if (admitted.stubs[0] !== undefined) throw WeftlogError.from(admitted.stubs[0].problem);
  if (admitted.appends !== 1 || records.seqs.length !== admitted.slots || records.times.length !== admitted.slots) {
    throw invalid("frame", "must be one append, with a seq and a time for each record");
  }
  const decision = await context.submit({ tenant, ...importPart(admitted, records), isData: true, needsSpace: true });
  const [refusal] = unpackRefusals(judgementOf(decision).refusals);
  if (refusal !== undefined) throw WeftlogError.from(refusal.problem);
}

async function submit(
  context: OperationContext,
  tenant: TenantRow,
  request: AppendRequest,
  { slots, header, body, appends }: Admitted,
): Promise<JudgedFrame> {
  const traces = request.traces?.length ? request.traces : undefined;
  const decision = await context.submit({
    tenant: tenant.id,
    slots,
    header,
    body,
    producer: request.producer && producerKey(tenant.id, request.producer.id),
    shard: request.shard ?? (request.producer ? request.target : shardOfFrame(context, tenant.id, request.frame)),
    traces,
    isData: appends > 0,
    needsSpace: true,
  });
  return { verdict: verdictOf(context, tenant, decision), blames: traces && context.role.meter.blamesOf(traces) };
}

function judgementOf(decision: Decision): Judgement {
  if ("problem" in decision) throw WeftlogError.from(decision.problem);
  invariant("judgement" in decision, "a frame of appends gets a judgement");
  return decision.judgement;
}

function verdictOf(context: OperationContext, tenant: TenantRow, decision: Decision): Verdict {
  const { outcome, first, time, refusals } = judgementOf(decision);
  const { position } = context.role.index;
  return { outcome, first, time, refusals, position, placementVersion: placementVersion(context, tenant) };
}

/** An idempotency key is a producer with one frame. The frame's digest tells a retry from another use of the key. */
async function producerOfKey(
  { scheduler }: OperationContext,
  tenant: TenantRow,
  { producer, idempotencyKey, frame }: AppendRequest,
): Promise<FrameSender["producer"]> {
  if (producer !== undefined) throw invalid("idempotencyKey", "cannot be combined with a producer");
  checkName("label", "idempotencyKey", idempotencyKey);
  const id = hash("sha256", idempotencyKey, "buffer").subarray(0, PRODUCER_ID_BYTES);
  const digest = await scheduler.run(tenant.name, digestOfFrame(frame));
  return { id, number: 0, digest: digest.subarray(0, PRODUCER_ID_BYTES) };
}

function forbidsOf(
  { catalog, role }: OperationContext,
  tenant: TenantRow,
  { shard }: AppendRequest,
  grant: Grant,
): FrameSender["forbids"] {
  const rights = new Rights(grant);
  if (rights.mayAppendAnything && shard === undefined) return undefined;
  return (name: string, use: BookUse): Problem | undefined => {
    if (use !== "lead") return rights.refusal(use === "append" ? "append" : "read", name);
    if (shard === undefined) return undefined;
    const book = catalog.book(tenant.id, name);
    if (book === undefined || mayUseShard(role.state, book, shard)) return undefined;
    return invalid("shard", `is not among the shards of book ${JSON.stringify(name)}`).toProblem();
  };
}

function producerKey(tenant: number, id: Uint8Array): string {
  return keyOfId(tenant) + byteText(id);
}

function producerRowOf(
  { catalog, role }: OperationContext,
  { tenant, producer }: FrameSender,
): ProducerRow | undefined {
  return producer && livingProducer(catalog, producerKey(tenant, producer.id), role.index.steadyTime);
}

/** A repeated frame is not written again. It gets its first verdict, even if books or quotas have changed since. */
function repeatOf(context: OperationContext, sender: FrameSender): Judgement | Problem | undefined {
  const row = producerRowOf(context, sender);
  const { number = 0, digest = NO_BYTES } = sender.producer ?? {};
  return row !== undefined && number < row.next ? judgeRepeat(row, number, byteText(digest)) : undefined;
}

/** Whether the sender is a new producer, and the tenant has as many as its quota allows. */
function exceedsProducers(context: OperationContext, tenant: TenantRow, sender: FrameSender): boolean {
  const { producers: limit } = quotaOf(context.catalog, tenant);
  if (limit === undefined || sender.producer === undefined || producerRowOf(context, sender)) return false;
  return countProducers(context.catalog, tenant.id, context.role.index.steadyTime) >= limit;
}

/**
 * Brings the index and log time up to date, and refuses the producer if there is still no room for it. The index would
 * refuse its frame too, but only after the body had been stored.
 */
async function refuseNewProducer(context: OperationContext, tenant: TenantRow, sender: FrameSender): Promise<void> {
  if (Date.now() - context.role.state.time < STALE_LOG_TIME_MS) await context.reach();
  else await context.submit({ tenant: tenant.id, ...admit(NO_OP_FRAME, { tenant: tenant.id }), needsSpace: true });
  if (!exceedsProducers(context, tenant, sender)) return;
  throw WeftlogError.from(overQuota("producers", quotaOf(context.catalog, tenant).producers!));
}

/**
 * A producer's frame must be written even if it is refused, to use up its number. A frame without a number, as from
 * HTTP, is refused here and never written.
 */
async function admitUnnumbered(context: OperationContext, frame: Uint8Array, sender: FrameSender): Promise<Admitted> {
  const forbids = (book: string, use: BookUse): Problem | undefined =>
    sender.forbids?.(book, use) ??
    (context.catalog.book(sender.tenant, book) || repeatOf(context, sender) ? undefined : noSuchBook(book));
  let admitted = context.role.meter.run(sender.tenant, () => admit(frame, { ...sender, forbids }));
  if (admitted.appends !== 1) throw invalid("frame", "must hold exactly one append unless it has a producer");
  if (admitted.stubs[0]?.problem.code === "not_found") {
    await context.reach();
    admitted = admit(frame, { ...sender, forbids });
  }
  if (admitted.stubs[0] !== undefined) throw WeftlogError.from(admitted.stubs[0].problem);
  return admitted;
}
