/** Verifies the application's own JWTs. A JWT carries its grant, so nothing about it is stored. */
import {
  decodeProtectedHeader,
  errors,
  type JWTPayload,
  jwtVerify,
  type JWTVerifyGetKey,
  type JWTVerifyOptions,
} from "jose";
import { LRUCache } from "lru-cache";
import type { Logger } from "../../../packages/log/runtime/driver.ts";
import { within } from "../../../packages/primitives/abort.ts";
import type { Access } from "../../../packages/wire/calls.ts";
import { hasCode, invalid, WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_JWT_BYTES } from "../../../packages/wire/limits.ts";
import { checkName } from "../../../packages/wire/names.ts";
import { type Grant, Rights } from "../../../packages/wire/rights.ts";
import { JWT_CLAIM } from "../contract/schemas.ts";
import { validateFields } from "../contract/validation.ts";
import { BudgetChain, ByteBudget } from "../fairness/byte-budget.ts";
import { grantOf } from "./grants.ts";
import { KeySet } from "./key-set.ts";
import { hasExpired } from "./tokens.ts";

/** Only key pairs. With a shared secret, whoever can read the key set could sign. */
const ALGORITHMS = [
  "ES256",
  "ES384",
  "ES512",
  "EdDSA",
  "Ed25519",
  "RS256",
  "RS384",
  "RS512",
  "PS256",
  "PS384",
  "PS512",
];
/** For `nbf`, which many issuers set to their own clock's present. `exp` gets no such leeway. */
const CLOCK_SKEW_SECONDS = 30;
/** How long a JWT that no known key verifies waits for the keys to be loaded again. */
const NEW_KEY_WAIT_MS = 1500;
/** Signatures are checked on libuv's four threads, which commits need too. */
const CHECKS_AT_ONCE = 2;
const CACHE_BYTES = 32 * 1024 * 1024;
const LAST_DATE_MS = Date.UTC(9999, 0);
const EXPIRED = "it has expired";
const NEVER = new AbortController().signal;

export interface JwtSettings {
  /** A file or a URL. */
  jwks: string;
  issuer: string;
  audience: string;
}

export interface VerifiedJwt {
  tenant: string;
  grant: Grant;
  /** The keys as they were when it was verified. */
  keys: JWTVerifyGetKey;
}

export class Jwts {
  private readonly keySet: KeySet;
  private readonly options: JWTVerifyOptions;
  private readonly turns: BudgetChain = new BudgetChain(new ByteBudget(Infinity, CHECKS_AT_ONCE), "");
  private readonly underWay: Map<string, Promise<VerifiedJwt>> = new Map();
  private readonly verified: LRUCache<string, VerifiedJwt> = new LRUCache({
    maxSize: CACHE_BYTES,
    sizeCalculation: (_jwt, token) => 512 + 2 * token.length,
  });

  private constructor({ jwks, issuer, audience }: JwtSettings, logger: Logger) {
    this.keySet = new KeySet(jwks, logger);
    const clockTolerance = CLOCK_SKEW_SECONDS;
    this.options = { issuer, audience, algorithms: ALGORITHMS, requiredClaims: ["exp"], clockTolerance };
  }

  static async open(settings: JwtSettings, logger: Logger): Promise<Jwts> {
    const jwts = new Jwts(settings, logger);
    await jwts.keySet.open();
    return jwts;
  }

  /** The JWT's grant, if it has been verified and is still valid. */
  known(token: string): VerifiedJwt | undefined {
    const jwt = this.verified.get(token);
    return jwt !== undefined && this.isCurrent(jwt) && !hasExpired(jwt.grant) ? jwt : undefined;
  }

  /** False once the keys have changed, since its own may be gone. */
  isCurrent({ keys }: VerifiedJwt): boolean {
    return keys === this.keySet.keys;
  }

  /** Requests with the same JWT share one check, and go on in the order in which they came. */
  verify(token: string): Promise<VerifiedJwt> {
    let verifying = this.underWay.get(token);
    if (verifying === undefined) {
      verifying = this.verifyAnew(token).finally(() => this.underWay.delete(token));
      this.underWay.set(token, verifying);
    }
    return verifying;
  }

  close(): void {
    this.keySet.close();
  }

  private async verifyAnew(token: string): Promise<VerifiedJwt> {
    try {
      if (token.length > MAX_JWT_BYTES) throw new Error(`it is longer than ${MAX_JWT_BYTES} bytes`);
      const { keys } = this.keySet;
      const jwt = await this.check(token).catch((error: unknown) => this.checkWithNewKeys(token, keys, error));
      // A copy, since a part of a string keeps the whole of it alive.
      this.verified.set(structuredClone(token), jwt);
      return jwt;
    } catch (error) {
      if (hasCode(error, "unavailable")) throw error;
      throw new WeftlogError("unauthenticated", `the JWT is refused: ${reasonOf(error)}`);
    }
  }

  /** The JWT's key may be newer than those that the gateway has. */
  private async checkWithNewKeys(token: string, tried: JWTVerifyGetKey, error: unknown): Promise<VerifiedJwt> {
    const isKeyUnknown = error instanceof errors.JWKSNoMatchingKey;
    if (!isKeyUnknown && !(error instanceof errors.JWSSignatureVerificationFailed)) throw error;
    const isLoaded = await within(NEW_KEY_WAIT_MS, this.keySet.refresh(), false);
    if (this.keySet.keys !== tried) return this.check(token);
    // With no `kid`, a new key looks the same as a bad signature.
    if (isLoaded || (!isKeyUnknown && decodeProtectedHeader(token).kid !== undefined)) throw error;
    throw new WeftlogError("unavailable", "the JWT's key is unknown, and the keys cannot be loaded now");
  }

  private async check(token: string): Promise<VerifiedJwt> {
    await this.turns.reserve(1, NEVER);
    try {
      const { keys } = this.keySet;
      return { keys, ...claimOf(await payloadOf(token, keys, this.options)) };
    } finally {
      this.turns.give(1);
    }
  }
}

/** A JWT need not name its key. It is then tried with each that suits its algorithm. */
async function payloadOf(token: string, keys: JWTVerifyGetKey, options: JWTVerifyOptions): Promise<JWTPayload> {
  try {
    return (await jwtVerify(token, keys, options)).payload;
  } catch (error) {
    if (!(error instanceof errors.JWKSMultipleMatchingKeys)) throw error;
    for await (const key of error) {
      const found = await jwtVerify(token, key, options).catch((failure: unknown) => {
        if (!(failure instanceof errors.JWSSignatureVerificationFailed)) throw failure;
      });
      if (found !== undefined) return found.payload;
    }
    throw new errors.JWSSignatureVerificationFailed();
  }
}

/** An unknown field is refused, since it is either a right that a JWT cannot have, or a limit that is misspelt. */
function claimOf({ weftlog, exp, sub }: JWTPayload): Omit<VerifiedJwt, "keys"> {
  if (weftlog === undefined) throw new Error('it has no "weftlog" claim');
  validateFields(JWT_CLAIM, weftlog, "weftlog");
  const { tenant, ...access } = weftlog as Access & { tenant: string };
  checkName("name", "tenant", tenant);
  if (access.bookPrefix === "") throw invalid("bookPrefix", "must not be empty; leave it out for no limit");
  if (sub !== undefined) checkName("label", "sub", sub);
  const actor = sub === undefined ? { id: "jwt" } : { id: `jwt:${sub}`, name: sub };
  const grant = { ...grantOf(access, Rights.ADMIN.grant), ...actor, expiresAt: 1000 * exp! };
  if (grant.expiresAt > LAST_DATE_MS) throw invalid("exp", "must be in seconds since 1970, not milliseconds");
  if (hasExpired(grant)) throw new Error(EXPIRED);
  return { tenant, grant };
}

function reasonOf(error: unknown): string {
  if (error instanceof errors.JWTExpired) return EXPIRED;
  if (error instanceof errors.JOSEAlgNotAllowed) return `its algorithm must be one of ${ALGORITHMS.join(", ")}`;
  // The other errors of this kind quote the JWT's header, which is anybody's text.
  if (error instanceof errors.JOSENotSupported) return "its header asks for something that is not supported";
  return (error as Error).message;
}
