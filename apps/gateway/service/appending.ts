import { hash } from "node:crypto";
import { admit, type Admitted, type BookUse, leadOf, type Sender } from "../../../packages/vlog/admit.ts";
import { byteText, keyOfId } from "../../../packages/vlog/index/keys.ts";
import type { Judgement } from "../../../packages/vlog/index/judge.ts";
import { noSuchBook } from "../../../packages/vlog/index/refusals.ts";
import { invalid, type Problem, WeftlogError } from "../../../packages/wire/errors.ts";
import { checkName } from "../../../packages/wire/names.ts";
import { chooseShard } from "../../../packages/wire/placement.ts";
import { type AppendRequest, PRODUCER_ID_BYTES, type Verdict } from "../../../packages/wire/requests.ts";
import { isInSet, placementVersion, requireShards, resolvePlacement } from "./placements.ts";
import type { Visit } from "./visit.ts";

/** Checks a frame, writes it, and waits for its verdict. */
export async function append(visit: Visit, request: AppendRequest): Promise<Verdict> {
  const { log, tenant } = visit;
  const sender: Sender = { tenant: tenant.id, producer: producerOf(request), forbids: forbidsOf(visit, request) };
  if (request.shard !== undefined) await requireShards(log, "shard", [request.shard]);
  const isNumbered = request.producer !== undefined;
  const admitted = isNumbered ? admit(request.frame, sender) : await admitAlone(visit, request.frame, sender);
  const { slots, header, body } = admitted;
  const shard = request.shard ?? (isNumbered ? request.target : placeByLead(visit, request.frame));
  const producer = request.producer && keyOfId(tenant.id) + byteText(request.producer.id);
  const decision = await log.submit({
    tenant: tenant.id,
    slots,
    header,
    body,
    producer,
    shard,
    isData: admitted.appends > 0,
  });
  if ("problem" in decision) throw WeftlogError.from(decision.problem);
  const { outcome, first, time, refusals } = (decision as { judgement: Judgement }).judgement;
  return { outcome, first, time, refusals, position: log.position, placementVersion: placementVersion(visit) };
}

/** An idempotency key is a producer with one frame, and a digest by which a different frame is told from a retry. */
function producerOf({ producer, idempotencyKey, frame }: AppendRequest): Sender["producer"] {
  if (idempotencyKey === undefined) return producer;
  if (producer !== undefined) throw invalid("idempotencyKey", "cannot be combined with a producer");
  checkName("label", "idempotencyKey", idempotencyKey);
  const digestOf = (data: string | Uint8Array): Uint8Array =>
    hash("sha256", data, "buffer").subarray(0, PRODUCER_ID_BYTES);
  return { id: digestOf(idempotencyKey), number: 0, digest: digestOf(frame) };
}

function forbidsOf({ log, tenant, rights }: Visit, { shard }: AppendRequest): Sender["forbids"] {
  if (rights.mayAppendAnything && shard === undefined) return undefined;
  return (name: string, use: BookUse): Problem | undefined => {
    if (use !== "lead") return rights.refusal(use === "append" ? "append" : "read", name);
    const book = shard === undefined ? undefined : log.catalog.book(tenant.id, name);
    if (book === undefined || isInSet(log.state, book, shard!)) return undefined;
    return invalid("shard", `is not among the shards of book ${JSON.stringify(name)}`).toProblem();
  };
}

/** With no number to use up, a frame that is bound to be refused need not be written at all. */
async function admitAlone({ log, tenant }: Visit, frame: Uint8Array, sender: Sender): Promise<Admitted> {
  // A repeated key is owed its first verdict, whatever has become of the books since.
  const isRepeat = (): boolean =>
    sender.producer !== undefined && !!log.catalog.producers.get(keyOfId(tenant.id) + byteText(sender.producer.id));
  const forbids = (book: string, use: BookUse): Problem | undefined =>
    sender.forbids?.(book, use) ?? (log.catalog.book(tenant.id, book) || isRepeat() ? undefined : noSuchBook(book));
  let admitted = admit(frame, { ...sender, forbids });
  if (admitted.appends !== 1) throw invalid("frame", "must hold exactly one append unless it has a producer");
  if (admitted.stubs[0]?.problem.code === "not_found") {
    await log.reach();
    admitted = admit(frame, { ...sender, forbids });
  }
  if (admitted.stubs[0] !== undefined) throw WeftlogError.from(admitted.stubs[0].problem);
  return admitted;
}

function placeByLead({ log, tenant }: Visit, frame: Uint8Array): string | undefined {
  if (log.catalog.tenant(tenant.id)?.placementVersion === 0) return undefined;
  const { book: name, labels } = leadOf(frame);
  const book = log.catalog.book(tenant.id, name);
  const placement = book && resolvePlacement(log.state, book);
  return placement && chooseShard(placement, labels, log.position);
}
