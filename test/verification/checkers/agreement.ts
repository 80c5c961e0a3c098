import assert from "node:assert/strict";
import type { IndexClaim } from "./replay.ts";

/** Compares the verdict hashes in gateways' heartbeats, and throws as soon as two differ at one position. */
export class Agreement {
  /** The first claim for each position. */
  readonly claims = new Map<number, IndexClaim>();

  hear(claim: IndexClaim) {
    const { name, position, verdictHash } = claim;
    const first = this.claims.get(position) ?? claim;
    assert(first.verdictHash === verdictHash, `indexes: ${name} differs from ${first.name} at position ${position}`);
    this.claims.set(position, first);
  }
}
