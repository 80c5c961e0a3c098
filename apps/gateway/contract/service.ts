import type { MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import type { Access, Answer, CallName, Params } from "../../../packages/wire/calls.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, ReadRequest, Verdict } from "../../../packages/wire/requests.ts";
import type { Scheduler } from "../fairness/event-loop-scheduler.ts";

/**
 * All that a gateway does, apart from how requests reach it. HTTP, the socket and the embedded client are thin layers
 * over this.
 *
 * Every method checks the token afresh, and fails with a `WeftlogError`, which carries `details.position` where it came
 * from a log that the token may see. Arguments must already have the shape of their type (see `schemas.ts`); names,
 * limits, frames and rights are checked here.
 */
export interface Service {
  /** For the layers' own work for a tenant, such as decoding. */
  readonly scheduler?: Scheduler | undefined;

  /** Has the admin's rights, for the layers' own bookkeeping. It is made at each start, and never leaves the process. */
  readonly ownToken: string;

  /** Resolves with what the token is, if it is valid. */
  authenticate(token: string): Promise<Identity>;

  call<Name extends CallName>(token: string, request: CallRequest<Name>, options?: CallOptions): Promise<Answer<Name>>;

  /**
   * Frames of one producer enter the log in the order of these calls, or are judged `early`. A rejection says that this try wrote nothing and
   * used up no number, unless its code is `outcome_unknown`. With no producer, a refusal that needs no log to see is a
   * rejection too. The frame's bytes must not change afterwards.
   *
   * A frame that is over its tenant's rate is held until `holdUntil` aborts, and with none is refused.
   */
  append(token: string, request: AppendRequest, holdUntil?: AbortSignal): Promise<Verdict>;

  /**
   * The page comes synchronously if nothing has to be waited for, as when its records are cached.
   *
   * A read with `waitMs` ends at its first match, or with an error if its book is deleted or its token ends. Aborting
   * it gives the page as it stands, or fails it in the middle of a long search. A subscription is this call repeated,
   * with the last page's cursor and position.
   */
  read(token: string, request: ReadRequest, signal?: AbortSignal): MaybePromise<Page>;

  /** A read that is over its tenant's rate is refused. A reader who can wait claims a turn: see `records/reader-quota.ts`. */
  claim(token: string, claim: Claim, signal?: AbortSignal): Promise<void>;

  /** Why the gateway cannot serve now, or `undefined` if it can. */
  whyNotReady(): string | undefined;
}

export interface CallOptions {
  /** Aborts when nobody waits for the answer any more. Long work then stops. */
  signal?: AbortSignal | undefined;
  /** A change that is over its tenant's rate is held until the signal aborts, rather than refused. */
  canWait?: boolean | undefined;
}

export type Claim =
  | { type: "turn"; tenant: string }
  /** Counts as a subscription until the claim's signal aborts. */
  | { type: "follow"; tenant: string }
  /** The same from another gateway, as a lease, since that gateway may die. */
  | { type: "subscribe" | "renew" | "unsubscribe"; tenant: string; id: string };

export interface Identity {
  /** Absent for the admin. */
  tenant?: string | undefined;
  /** Whether the token can do nothing but read. Only such a token may stand in a URL. */
  readOnly: boolean;
  /** Absent for the admin. */
  access?: Access | undefined;
  /** How far the token's log had been applied. Absent for the admin. */
  position?: number | undefined;
}

export type CallRequest<Name extends CallName = CallName> = {
  [Each in Name]: { name: Each; params: Params<Each> };
}[Name];
