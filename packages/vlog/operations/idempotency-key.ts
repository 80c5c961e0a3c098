/** An idempotency key is a producer with one frame. The frame's digest tells a retry from another use of the key. */
import { hash } from "node:crypto";
import { invalid } from "../../wire/errors.ts";
import { checkName, HIDDEN_MARK } from "../../wire/names.ts";
import { type AppendRequest, PRODUCER_ID_BYTES } from "../../wire/requests.ts";
import { type Grant, Rights } from "../../wire/rights.ts";
import type { TenantRow } from "../index/catalog.ts";
import { livingProducer } from "../index/judge.ts";
import { producerKey } from "../index/store/keys.ts";
import { type FrameSender, leadOf, ownTagAmong } from "../write/admit.ts";
import type { OperationContext } from "./context.ts";
import { digestOfFrame } from "./frame-digest.ts";

/** Shorter than the ids that clients choose, so that no client can use up or probe a key by posing as its producer. */
const KEY_ID_BYTES = PRODUCER_ID_BYTES - 1;

export async function producerOfKey(
  { scheduler, catalog, role }: OperationContext,
  tenant: TenantRow,
  { producer, idempotencyKey, frame }: AppendRequest,
  grant: Grant,
): Promise<FrameSender["producer"]> {
  if (producer !== undefined) throw invalid("idempotencyKey", "cannot be combined with a producer");
  checkName("idempotencyKey", "idempotencyKey", idempotencyKey);
  const digest = await scheduler.run(tenant.name, digestOfFrame(frame));
  const scope = scopeOf(new Rights(grant), idempotencyKey, frame);
  const fullId = hash("sha256", scope + idempotencyKey, "buffer").subarray(0, PRODUCER_ID_BYTES);
  // Format 1 stored a key under an id of the full length. Only a key's row has a digest.
  const isOfFormat1 = livingProducer(catalog, producerKey(tenant.id, fullId), role.index.steadyTime)?.digest;
  const id = isOfFormat1 ? fullId : fullId.subarray(0, KEY_ID_BYTES);
  return { id, number: 0, digest: digest.subarray(0, PRODUCER_ID_BYTES) };
}

/**
 * A prefix for the key. Under a token with exact books or with tags, each book and tag has keys of its own. Otherwise the
 * error for a reused key would show which keys other users have. The book and tag come from the first record, not from
 * the token, so a retry still matches after the token is renewed with more books or tags.
 */
function scopeOf(rights: Rights, key: string, frame: Uint8Array): string {
  if (rights.isWhole) return "";
  const { books, tags } = rights.grant;
  const { book, labels } = leadOf(frame);
  const tag = tags && ownTagAmong(labels.tags, tags);
  // Such an append must be refused, and so must not find an earlier verdict.
  if (!rights.reaches(book) || (tags !== undefined && tag === undefined)) return "\0";
  // A queue's keys start with its random id, and hold for all who push to it.
  const isOfLibrary = book.includes(HIDDEN_MARK) && key.includes(HIDDEN_MARK);
  return (books ?? tags) === undefined || isOfLibrary ? "" : `${books ? book : ""}\0${tag ?? ""}\0`;
}
