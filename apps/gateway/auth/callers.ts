/** Tells the kinds of token apart, and checks those that no single log is responsible for. */
import { randomBytes } from "node:crypto";
import type { MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { Rights } from "../../../packages/wire/rights.ts";
import type { Credential } from "../log/log-service.ts";
import type { GatewayLogs } from "../log/logs.ts";
import type { Jwts, VerifiedJwt } from "./jwts.ts";
import { hashToken, isSystemToken, looksLikeJwt, matchesHash, rowOfToken } from "./tokens.ts";

/** A caller whose tenant is found by name: an admin, a service, or the holder of a JWT. */
export interface NamedCaller {
  rights: Rights;
  /** What a log is told of it. */
  credential: Credential;
  /** A JWT reaches only the tenant that it names. */
  jwt?: VerifiedJwt;
}

const FIRST_ADMIN = vouchedFor(Rights.ADMIN);
const GATEWAY = vouchedFor(new Rights({ ...Rights.ADMIN.grant, id: "gateway" }));

export class Callers {
  readonly ownToken: string = randomBytes(32).toString("hex");
  private readonly ownHash: string = hashToken(this.ownToken);
  private readonly adminHash: string;
  private readonly logs: GatewayLogs;
  private readonly jwts: Jwts | undefined;

  constructor(logs: GatewayLogs, adminToken: string, jwts: Jwts | undefined) {
    this.logs = logs;
    this.adminHash = hashToken(adminToken);
    this.jwts = jwts;
  }

  /** The caller, if this gateway can vouch for it at once. */
  known(token: string): NamedCaller | undefined {
    const jwt = looksLikeJwt(token) ? this.jwts?.known(token) : undefined;
    if (jwt !== undefined) return callerOfJwt(jwt);
    if (matchesHash(token, this.adminHash)) return FIRST_ADMIN;
    if (matchesHash(token, this.ownHash)) return GATEWAY;
    if (!isSystemToken(token)) return undefined;
    // Any log that this gateway indexes can vouch for a system token, but only the first can say that it is unknown.
    const { logs } = this;
    const vlog = logs.local(0) ?? logs.names.map((_, log) => logs.local(log)).find((each) => each !== undefined);
    const row = vlog && rowOfToken(vlog, token);
    return row && { rights: new Rights(row), credential: { token } };
  }

  /** Fails if the token is not valid. It gives `undefined` for what can only be a tenant's token, which its log checks. */
  find(token: string): MaybePromise<NamedCaller | undefined> {
    const known = this.known(token);
    if (known !== undefined) return known;
    if (isSystemToken(token)) {
      const credential = { token };
      return this.logs.first.authenticate(credential).then(({ grant }) => ({ rights: new Rights(grant), credential }));
    }
    if (!looksLikeJwt(token)) return undefined;
    if (this.jwts !== undefined) return this.jwts.verify(token).then(callerOfJwt);
    return Promise.reject(new WeftlogError("unauthenticated", "this server takes no JWTs; start it with --jwt-jwks"));
  }

  /** False once the keys have changed, so that a JWT must be verified again. */
  isCurrent(jwt: VerifiedJwt): boolean {
    return this.jwts!.isCurrent(jwt);
  }
}

function vouchedFor(rights: Rights): NamedCaller {
  return { rights, credential: { grant: rights.grant } };
}

function callerOfJwt(jwt: VerifiedJwt): NamedCaller {
  return { rights: new Rights(jwt.grant), credential: { grant: jwt.grant }, jwt };
}
