/*
 * A tenant's token is  wl_LOG_TENANT_ID_SECRET. It names its log and tenant so that any gateway can find its row
 * without a search. Only its SHA-256 is stored; with 192 random bits in it, a slow hash would add nothing.
 */
import { hash, randomBytes, timingSafeEqual } from "node:crypto";

const TOKEN = /^wl_(\d{1,9})_(\d{1,9})_([0-9a-f]{16})_[0-9a-f]{48}$/;

export interface TokenAddress {
  log: number;
  tenant: number;
  id: string;
}

export function mintToken(log: number, tenant: number): { id: string; token: string } {
  const id = randomBytes(8).toString("hex");
  return { id, token: `wl_${log}_${tenant}_${id}_${randomBytes(24).toString("hex")}` };
}

export function addressOf(token: string): TokenAddress | undefined {
  const match = TOKEN.exec(token);
  return match === null ? undefined : { log: Number(match[1]), tenant: Number(match[2]), id: match[3]! };
}

export function hashToken(token: string): string {
  return hash("sha256", token, "hex");
}

export function matchesHash(token: string, expected: string): boolean {
  return timingSafeEqual(Buffer.from(hashToken(token), "latin1"), Buffer.from(expected, "latin1"));
}
