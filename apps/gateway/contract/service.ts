import type { MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import type { Access, Answer, CallName, Params } from "../../../packages/wire/calls.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, ReadRequest, Verdict } from "../../../packages/wire/requests.ts";
import type { Scheduler } from "../fairness/event-loop-scheduler.ts";

/**
 * All that a gateway does, apart from how requests reach it. HTTP, the socket and the embedded client are thin layers
 * over this.
 *
 * Every method checks the token afresh. It fails with a `WeftlogError`, which has `details.position` if it came from a
 * log that the token may see. The caller checks the shapes of arguments (`validation.ts`), and the service checks
 * names, limits, frames and rights.
 */
export interface Service {
  /** Gives turns to the work that a transport does for a tenant, such as decoding. Absent until it has started. */
  readonly scheduler?: Scheduler | undefined;

  /** A token with the admin's rights, for a transport's own bookkeeping. Made at each start, and never sent out. */
  readonly ownToken: string;

  /** Resolves with the token's tenant and rights, or rejects if the token is not valid. */
  authenticate(token: string): Promise<TokenIdentity>;

  call<Name extends CallName>(token: string, request: CallRequest<Name>, options?: CallOptions): Promise<Answer<Name>>;

  /**
   * Frames of one producer enter the log in the order of these calls, or are judged `early`. The frame's bytes must not
   * change afterwards. A frame over its tenant's rate is held until `holdUntil` aborts, or with no signal is refused.
   *
   * A rejection means that this attempt wrote nothing and used up no frame number, unless its code is
   * `outcome_unknown`. For a frame with no producer, a refusal that is found before it is written is a rejection too.
   */
  append(token: string, request: AppendRequest, holdUntil?: AbortSignal): Promise<Verdict>;

  /**
   * A cheaper way to `append` for a caller who sends many frames. There is none unless this gateway can authorize the
   * token for the tenant at once, from its own index. The caller then uses `append`, which waits or gives the reason.
   */
  lane?: ((token: string, tenant: string) => AppendLane | undefined) | undefined;

  /**
   * The page comes synchronously if nothing has to be waited for, as when its records are cached.
   *
   * A read with `waitMs` ends at its first match, or with an error if its book is deleted or its token ends. Aborting
   * a waiting read gives the page so far, and aborting a long search fails it. A subscription is this call repeated,
   * with the last page's cursor and position.
   */
  read(token: string, request: ReadRequest, signal?: AbortSignal): MaybePromise<Page>;

  /**
   * A cheaper way to repeat a `read` for a subscriber who has reached the end of a book. `wake` is called when the tail
   * `hasChanged`. There is none for a filtered read, or where `lane` would give none.
   */
  tail?: ((token: string, request: ReadRequest, wake: () => void) => BookTail | undefined) | undefined;

  /** Draws on a tenant's quotas for readers. See `records/reader-quota.ts`. */
  claim(token: string, claim: Claim, signal?: AbortSignal): Promise<void>;

  /** Whether the tenant `$services` exists. Any request to that tenant would create it, and this does not. */
  hasServices(): Promise<boolean>;

  /** Why the gateway cannot serve now, or `undefined` if it can. */
  whyNotReady(): string | undefined;
}

/** Called once, with a frame's verdict or else with why it failed. It must not throw. */
export type AppendCallback = (verdict: Verdict | undefined, error?: unknown) => void;

/** One token's appends to one tenant, with the token's rights and the tenant's quota already looked up. */
export interface AppendLane {
  /** False once any of that may have changed. The lane must then be replaced. */
  readonly isCurrent: boolean;
  /** How far the tenant's log has been applied. */
  readonly position: number;
  /** As `Service.append`, but it does not check the token. The caller must have just seen that it `isCurrent`. */
  append(request: AppendRequest, holdUntil: AbortSignal | undefined, answer: AppendCallback): void;
}

/** The end of one book, with the token's rights and the book already looked up. It must be closed. */
export interface BookTail {
  /** Whether a `read` may give something else than the last one did. */
  readonly hasChanged: boolean;
  /** Comes before each `read`. A tenant that is heavy on the event loop waits for its share. */
  takeTurn(): MaybePromise<void>;
  /** All the records past `after`, if any. With `undefined` the tail is spent, and `Service.read` has the answer. */
  read(after: number, limit: number, maxBytes: number): Page | undefined;
  close(): void;
}

export interface CallOptions {
  /** Aborts when nobody waits for the answer any more. Long work then stops. */
  signal?: AbortSignal | undefined;
  /** A change that is over its tenant's rate is held until the signal aborts, rather than refused. */
  canWait?: boolean | undefined;
}

export type Claim =
  /** Waits until the tenant's rate allows a read. `read` itself refuses one that is over the rate. */
  | { type: "turn"; tenant: string }
  /** Counts as a subscription until the claim's signal aborts. */
  | { type: "follow"; tenant: string }
  /** A subscription on another gateway. It counts as a lease, which expires if that gateway dies. */
  | { type: "subscribe" | "renew" | "unsubscribe"; tenant: string; id: string };

export interface TokenIdentity {
  /** Absent for the admin and for a service. */
  tenant?: string | undefined;
  /** The id of a service token. */
  service?: string | undefined;
  /** Whether the token can do nothing but read. Only such a token may stand in a URL. */
  readOnly: boolean;
  /** Absent for the admin. */
  access?: Access | undefined;
  /** In milliseconds since 1970. */
  expiresAt?: number | undefined;
  /** How far the token's log had been applied. Only a tenant's token has a log. */
  position?: number | undefined;
}

export type CallRequest<Name extends CallName = CallName> = {
  /** A call that reads the index continues the trace of `traceparent`. */
  [Each in Name]: { name: Each; params: Params<Each>; traceparent?: string | undefined };
}[Name];
