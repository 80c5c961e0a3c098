import type { Quota } from "../../../packages/wire/calls.ts";
import { bytes, bytesPerSecond, count, perSecond } from "./format.ts";

/** From this share of its limit on, a quota needs attention. */
export const NEAR_SHARE: number = 0.75;

export const QUOTAS: Record<keyof Quota, { title: string; format: (value: number) => string }> = {
  appendRecordsPerSecond: { title: "Records in", format: perSecond },
  appendBytesPerSecond: { title: "Bytes in", format: bytesPerSecond },
  readBytesPerSecond: { title: "Bytes out", format: bytesPerSecond },
  storedBytes: { title: "Stored", format: bytes },
  books: { title: "Books", format: count },
  tokens: { title: "Tokens", format: count },
  tags: { title: "Tags", format: count },
  producers: { title: "Producers", format: count },
  subscriptions: { title: "Subscriptions", format: count },
  waitingBytes: { title: "Bytes waiting", format: bytes },
};
