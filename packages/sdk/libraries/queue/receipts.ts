/** A receipt names one delivery in text, so that any process can settle it: `ID.CLAIM.VISIBILITY.CHECKSUM`. */
import { hashText, MAX_TIMER_MS } from "../../internal.ts";

export interface Delivery {
  id: number;
  claim: number;
  /** What its pop asked for, which an extension repeats by default. */
  visibilityMs: number;
}

const RECEIPT = /^([1-9]\d{0,15})\.([1-9]\d{0,15})\.([1-9]\d{0,9})\.\w+$/;

/**
 * The checksum covers the queue's id. Without it, a receipt with one wrong digit would settle another message of the
 * same claim. It is no secret: whoever may settle messages could also append the action itself.
 */
export function receiptOf(queueId: string, { id, claim, visibilityMs }: Delivery): string {
  const fields = `${id}.${claim}.${visibilityMs}`;
  return `${fields}.${hashText(`${queueId} ${fields}`).toString(36)}`;
}

/** Gives `undefined` unless the text is a receipt of this queue. */
export function deliveryOf(queueId: string, receipt: string): Delivery | undefined {
  const [, id, claim, visibilityMs] = (RECEIPT.exec(receipt) ?? []).map(Number);
  if (id === undefined || claim === undefined || visibilityMs === undefined) return undefined;
  const delivery = { id, claim, visibilityMs };
  return visibilityMs <= MAX_TIMER_MS && receiptOf(queueId, delivery) === receipt ? delivery : undefined;
}
