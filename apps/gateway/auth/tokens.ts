/*
 * A tenant's token is  wl_LOG_TENANT_ID_SECRET. It names its log and tenant so that any gateway can find its row
 * without a search; `routing/token-homes.ts` finds a tenant that has left them. A service token is  wl_service_ID_SECRET, and a named admin token  wl_admin_ID_SECRET. Those two
 * are system tokens: their rows are under the system's tenant in every log.
 * Only a token's SHA-256 is stored; with 192 random bits in it, a slow hash would add nothing.
 */
import { hash, randomBytes } from "node:crypto";
import { LRUCache } from "lru-cache";
import { SYSTEM_TENANT, type TokenRow, type VirtualLogs } from "../../../packages/vlog/contract.ts";
import type { Grant } from "../../../packages/wire/rights.ts";

const TOKEN = /^wl_(?:service|admin|(\d{1,9})_(\d{1,9}))_([0-9a-f]{16})_[0-9a-f]{48}$/;

export interface ParsedToken {
  log: number;
  tenant: number;
  id: string;
}

interface Digest {
  address: ParsedToken | undefined;
  hash: string;
}

const MAX_KEPT_LENGTH = 256;
/** Caches the parsing and hashing of tokens. Whether a token is valid is still looked up for each request. */
const digests = new LRUCache<string, Digest>({ max: 10_000 });
/** One request looks its token up several times. Comparing a string with itself is much faster than a map's lookup. */
let last: { token: string; digest: Digest } | undefined;

export function mintToken(owner: "admin" | "service" | Omit<ParsedToken, "id">): {
  id: string;
  hash: string;
  token: string;
} {
  const id = randomBytes(8).toString("hex");
  const start = typeof owner === "string" ? owner : `${owner.log}_${owner.tenant}`;
  const token = `wl_${start}_${id}_${randomBytes(24).toString("hex")}`;
  return { id, hash: hashToken(token), token };
}

/** Whether it starts as a JWT does, with the `{` of its header in base64. */
export function looksLikeJwt(token: string): boolean {
  return token.startsWith("ey") || token.startsWith("ew");
}

export function addressOf(token: string): ParsedToken | undefined {
  return digest(token).address;
}

/** Whether it has the form of a service token or a named admin token. It may still be unknown. */
export function isSystemToken(token: string): boolean {
  return addressOf(token)?.tenant === SYSTEM_TENANT;
}

/**
 * The token's row by the index as it stands, unless the token is unknown, expired or suspended. A tenant's token is
 * looked up in `tenant` if that is given, since its tenant may have had another id when the token was made.
 */
export function rowOfToken(vlog: VirtualLogs, token: string, tenant?: number): TokenRow | undefined {
  const row = unexpiredRow(vlog, token, tenant);
  return row && !vlog.isSuspended(row) ? row : undefined;
}

export function isSuspended(vlog: VirtualLogs, token: string, tenant?: number): boolean {
  const row = unexpiredRow(vlog, token, tenant);
  return row !== undefined && vlog.isSuspended(row);
}

function unexpiredRow(vlog: VirtualLogs, token: string, tenant: number | undefined): TokenRow | undefined {
  const address = addressOf(token);
  const row =
    address && vlog.token(address.tenant === SYSTEM_TENANT ? SYSTEM_TENANT : (tenant ?? address.tenant), address.id);
  return row !== undefined && matchesHash(token, row.hash) && !hasExpired(row) ? row : undefined;
}

export function hasExpired({ expiresAt }: Grant): boolean {
  return expiresAt !== undefined && Date.now() >= expiresAt;
}

export function hashToken(token: string): string {
  return hash("sha256", token, "hex");
}

/** The comparison need not take constant time: its timing could leak only the hash, which does not give the token. */
export function matchesHash(token: string, expected: string): boolean {
  return digest(token).hash === expected;
}

function digest(token: string): Digest {
  const found = last?.token === token ? last.digest : findDigest(token);
  last = { token, digest: found };
  return found;
}

function findDigest(token: string): Digest {
  const known = digests.get(token);
  if (known !== undefined) return known;
  const match = TOKEN.exec(token);
  const address =
    match === null
      ? undefined
      : { log: Number(match[1] ?? 0), tenant: Number(match[2] ?? SYSTEM_TENANT), id: match[3]! };
  const made = { address, hash: hashToken(token) };
  // A copy, since a part of a string keeps the whole of it alive.
  if (token.length <= MAX_KEPT_LENGTH) digests.set(structuredClone(token), structuredClone(made));
  return made;
}
