import { hash } from "node:crypto";
import type { ProducerRow } from "../../../packages/vlog/index/catalog.ts";
import { type Judgement, judgeRepeat, livingProducer } from "../../../packages/vlog/index/judge.ts";
import type { Decision } from "../../../packages/vlog/index/log-index.ts";
import { noSuchBook, overQuota } from "../../../packages/vlog/index/refusals.ts";
import { byteText, keyOfId } from "../../../packages/vlog/index/store/keys.ts";
import { countProducers, quotaOf } from "../../../packages/vlog/index/usage.ts";
import {
  admit,
  type Admitted,
  type BookUse,
  checkRecords,
  leadOf,
  type Sender,
} from "../../../packages/vlog/write/admit.ts";
import { NO_BYTES } from "../../../packages/wire/bytes.ts";
import { invalid, type Problem, WeftlogError } from "../../../packages/wire/errors.ts";
import { NO_OP_FRAME } from "../../../packages/wire/frame.ts";
import { checkName } from "../../../packages/wire/names.ts";
import { chooseShard } from "../../../packages/wire/placement.ts";
import { type AppendRequest, PRODUCER_ID_BYTES, type Verdict } from "../../../packages/wire/requests.ts";
import { inSlices, takeTurn, type TenantContext } from "../auth/tenant-context.ts";
import { digestOfFrame } from "./frame-digest.ts";
import { isInSet, placementVersion, requireShards, resolvePlacement } from "./placements.ts";
import { findRoom, limitsRoom } from "./storage-quota.ts";

/** Log time stands still while nothing is written, and so producers would never be forgotten. */
const STALE_LOG_TIME_MS = 60_000;
/** A larger frame has its records checked in slices. The SDK sends one only for a single large append. */
const QUICK_FRAME_BYTES = 2 * 1024 * 1024;

/** Checks a frame, writes it, and waits for its verdict. */
export async function append(context: TenantContext, request: AppendRequest): Promise<Verdict> {
  const { log, tenant } = context;
  const sender: Sender = { tenant: tenant.id, producer: request.producer, forbids: forbidsOf(context, request) };
  if (request.idempotencyKey !== undefined) sender.producer = await producerOfKey(context, request);
  if (request.shard !== undefined) await requireShards(log, "shard", [request.shard]);
  const turn = takeTurn(context);
  if (turn !== undefined) await turn;
  if (request.frame.length > QUICK_FRAME_BYTES) {
    sender.faults = await log.largeFrames.join(tenant.name, () => inSlices(context, checkRecords(request.frame)));
  } else if (log.largeFrames.isBusy(tenant.name)) {
    // Waiting behind the large frame keeps a producer's frames in order.
    await log.largeFrames.join(tenant.name, () => Promise.resolve());
  }
  if (mayBeOneTooMany(context, sender)) await refuseNewProducer(context, sender);
  const repeat = repeatOf(context, sender);
  if (repeat !== undefined) return verdictOf(context, "code" in repeat ? { problem: repeat } : { judgement: repeat });
  const isNumbered = request.producer !== undefined;
  const admitted = isNumbered
    ? log.role.meter.run(tenant.id, () => admit(request.frame, sender))
    : await admitAlone(context, request.frame, sender);
  if (!limitsRoom(context)) return submit(context, request, admitted);
  const room = await findRoom(context, admitted);
  try {
    const { refusals } = room;
    if (!isNumbered && refusals.has(0)) throw WeftlogError.from(refusals.get(0)!);
    return await submit(
      context,
      request,
      refusals.size === 0 ? admitted : admit(request.frame, { ...sender, refusals }),
    );
  } finally {
    room.release();
  }
}

async function submit(context: TenantContext, request: AppendRequest, admitted: Admitted): Promise<Verdict> {
  const { log, tenant } = context;
  const { slots, header, body } = admitted;
  const isNumbered = request.producer !== undefined;
  const shard = request.shard ?? (isNumbered ? request.target : placeByLead(context, request.frame));
  const producer = request.producer && keyOfId(tenant.id) + byteText(request.producer.id);
  const decision = await log.submit({
    tenant: tenant.id,
    slots,
    header,
    body,
    producer,
    shard,
    traces: request.traces?.length ? request.traces : undefined,
    isData: admitted.appends > 0,
    needsRoom: true,
  });
  return verdictOf(context, decision);
}

function verdictOf(context: TenantContext, decision: Decision): Verdict {
  if ("problem" in decision) throw WeftlogError.from(decision.problem);
  const { outcome, first, time, refusals } = (decision as { judgement: Judgement }).judgement;
  return {
    outcome,
    first,
    time,
    refusals,
    position: context.log.position,
    placementVersion: placementVersion(context),
  };
}

/** An idempotency key is a producer with one frame, and a digest by which a different frame is told from a retry. */
async function producerOfKey({ log, tenant }: TenantContext, request: AppendRequest): Promise<Sender["producer"]> {
  const { producer, idempotencyKey, frame } = request;
  if (producer !== undefined) throw invalid("idempotencyKey", "cannot be combined with a producer");
  checkName("label", "idempotencyKey", idempotencyKey);
  const id = hash("sha256", idempotencyKey, "buffer").subarray(0, PRODUCER_ID_BYTES);
  const digest = await log.scheduler.run(tenant.name, digestOfFrame(frame));
  return { id, number: 0, digest: digest.subarray(0, PRODUCER_ID_BYTES) };
}

function forbidsOf({ log, tenant, rights }: TenantContext, { shard }: AppendRequest): Sender["forbids"] {
  if (rights.mayAppendAnything && shard === undefined) return undefined;
  return (name: string, use: BookUse): Problem | undefined => {
    if (use !== "lead") return rights.refusal(use === "append" ? "append" : "read", name);
    const book = shard === undefined ? undefined : log.catalog.book(tenant.id, name);
    if (book === undefined || isInSet(log.state, book, shard!)) return undefined;
    return invalid("shard", `is not among the shards of book ${JSON.stringify(name)}`).toProblem();
  };
}

function rowOf({ log, tenant }: TenantContext, { producer }: Sender): ProducerRow | undefined {
  return producer && livingProducer(log.catalog, keyOfId(tenant.id) + byteText(producer.id), log.role.index.steadyTime);
}

/** A repeat is owed its first verdict, whatever has become of the books and the quota since, and is not written. */
function repeatOf(context: TenantContext, sender: Sender): Judgement | Problem | undefined {
  const row = rowOf(context, sender);
  const { number = 0, digest = NO_BYTES } = sender.producer ?? {};
  return row !== undefined && number < row.next ? judgeRepeat(row, number, byteText(digest)) : undefined;
}

function mayBeOneTooMany(context: TenantContext, sender: Sender): boolean {
  const { log, tenant } = context;
  const { producers: limit } = quotaOf(log.catalog, tenant);
  if (limit === undefined || sender.producer === undefined || rowOf(context, sender) !== undefined) return false;
  return countProducers(log.catalog, tenant.id, log.role.index.steadyTime) >= limit;
}

/** The index would refuse the frame too, but only after its body had been stored. */
async function refuseNewProducer(context: TenantContext, sender: Sender): Promise<void> {
  const { log, tenant } = context;
  if (Date.now() - log.state.time < STALE_LOG_TIME_MS) await log.reach();
  else await log.submit({ tenant: tenant.id, ...admit(NO_OP_FRAME, { tenant: tenant.id }), needsRoom: true });
  if (!mayBeOneTooMany(context, sender)) return;
  throw WeftlogError.from(overQuota("producers", quotaOf(log.catalog, tenant).producers!));
}

/** With no number to use up, a frame that is bound to be refused need not be written at all. */
async function admitAlone(context: TenantContext, frame: Uint8Array, sender: Sender): Promise<Admitted> {
  const { log, tenant } = context;
  const forbids = (book: string, use: BookUse): Problem | undefined =>
    sender.forbids?.(book, use) ??
    (log.catalog.book(tenant.id, book) || repeatOf(context, sender) ? undefined : noSuchBook(book));
  let admitted = log.role.meter.run(tenant.id, () => admit(frame, { ...sender, forbids }));
  if (admitted.appends !== 1) throw invalid("frame", "must hold exactly one append unless it has a producer");
  if (admitted.stubs[0]?.problem.code === "not_found") {
    await log.reach();
    admitted = admit(frame, { ...sender, forbids });
  }
  if (admitted.stubs[0] !== undefined) throw WeftlogError.from(admitted.stubs[0].problem);
  return admitted;
}

function placeByLead({ log, tenant }: TenantContext, frame: Uint8Array): string | undefined {
  if (log.catalog.tenant(tenant.id)?.placementVersion === 0) return undefined;
  const { book: name, labels } = leadOf(frame);
  const book = log.catalog.book(tenant.id, name);
  const placement = book && resolvePlacement(log.state, book);
  return placement && chooseShard(placement, labels, log.position);
}
