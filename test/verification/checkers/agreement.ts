import assert from "node:assert/strict";
import type { IndexClaim } from "./replay.ts";

/** Hears what gateways say of their indexes, and throws at the moment that two claims differ. */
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
