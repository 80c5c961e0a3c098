import { abortable, pause } from "../../primitives/abort.ts";
import { invalid, WeftlogError } from "../../wire/errors.ts";
import { MAX_TIMER_MS, now } from "../internal/clock.ts";

/** A token is renewed once a third of its time is left, or this much if that is less. */
const MOST_EARLY_MS = 60_000;
/** A function that caches by a clock which is slightly slow gives an expired token for a moment. */
const EXPIRY_GRACE_MS = 5000;
const MIN_RENEWAL_PAUSE_MS = 100;

/** A token, or a function that gives a current one. It is asked again before the token expires, and after a refusal. */
export type TokenOption = string | (() => string | Promise<string>);

/** Keeps a client's token current. */
export class TokenSource {
  private readonly option: TokenOption;
  private readonly timeoutMs: number;
  private readonly warn: (warning: WeftlogError) => void;
  private readonly closed: AbortController = new AbortController();
  private token: string | undefined;
  private expiry: { token: string; atMs: number } | undefined;
  /** Whether the function's last call worked. The first failure after that is a warning. */
  private isWorking: boolean = false;
  private asking: Promise<string> | undefined;

  constructor(option: TokenOption, timeoutMs: number, warn: (warning: WeftlogError) => void) {
    if (typeof option !== "function" && (typeof option !== "string" || option === ""))
      throw invalid("token", "must be a string that is not empty, or a function that gives one");
    this.option = option;
    this.timeoutMs = timeoutMs;
    this.warn = warn;
  }

  get canRenew(): boolean {
    return typeof this.option === "function";
  }

  /** The token to connect with. It is kept until it is renewed or refused, so redialling does not call the function. */
  async current(): Promise<string> {
    return this.token ?? this.ask();
  }

  /** A gateway has refused this token, so the next connection needs another. */
  refused(token: string): void {
    if (this.token === token) this.token = undefined;
  }

  /** Whether this token has only just expired, so that the function may soon give another. */
  hasJustExpired(token: string): boolean {
    const sinceMs = this.expiry?.token === token ? now() - this.expiry.atMs : Infinity;
    // The expiry reached the client late, by the time of one message.
    return sinceMs > -EXPIRY_GRACE_MS / 5 && sinceMs < EXPIRY_GRACE_MS;
  }

  close(): void {
    this.closed.abort();
  }

  /**
   * Resolves once there is a token to replace this one, which expires in `leftMs`. While the function fails or gives
   * the same token, it is asked again at ever shorter intervals. Resolves with false if the time runs out first.
   */
  async renew(token: string, leftMs: number, signal: AbortSignal): Promise<boolean> {
    const endMs = now() + leftMs;
    this.expiry = { token, atMs: endMs };
    const dueMs = endMs - Math.min(leftMs / 3, MOST_EARLY_MS);
    while (dueMs - now() > MAX_TIMER_MS) await pause(MAX_TIMER_MS, signal);
    for (let restMs = dueMs - now(); now() + restMs < endMs;) {
      await pause(restMs, signal);
      const next = await this.ask().catch(() => undefined);
      if (next !== undefined && next !== token) return true;
      restMs = Math.max((endMs - now()) / 3, MIN_RENEWAL_PAUSE_MS);
    }
    return false;
  }

  private ask(): Promise<string> {
    return (this.asking ??= this.call().finally(() => (this.asking = undefined)));
  }

  private async call(): Promise<string> {
    const { option, timeoutMs, closed } = this;
    if (typeof option === "string") return (this.token = option);
    try {
      const token = await callInTime(option, timeoutMs, closed.signal);
      if (typeof token !== "string" || token === "") throw invalid("token", "must give a string that is not empty");
      this.isWorking = true;
      return (this.token = token);
    } catch (error) {
      if (this.isWorking && !closed.signal.aborted) queueMicrotask(() => this.warn(error as WeftlogError));
      this.isWorking = false;
      throw error;
    }
  }
}

/** A function that fails or is too slow counts as an outage, so requests wait and are retried as they are in any other. */
function callInTime(getToken: () => unknown, timeoutMs: number, signal: AbortSignal): Promise<unknown> {
  return abortable<unknown>(signal, (resolve, reject) => {
    const timer = setTimeout(() => reject(new Error(`it gave no token within ${timeoutMs} ms`)), timeoutMs);
    void (async () => getToken())()
      .then(resolve, reject)
      .finally(() => clearTimeout(timer));
    return () => clearTimeout(timer);
  }).catch((cause: unknown) => {
    const reason = cause instanceof Error ? cause.message : String(cause);
    throw new WeftlogError("unavailable", `the token function failed: ${reason}`, {}, { cause });
  });
}
