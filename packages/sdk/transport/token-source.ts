import { pause, within } from "../../primitives/abort.ts";
import { invalid, WeftlogError } from "../../wire/errors.ts";
import { MAX_TIMER_MS, now } from "../internal/clock.ts";

/** A token is renewed once a third of its time is left, or this much if that is less. */
const MOST_EARLY_MS = 60_000;
const MIN_RENEWAL_PAUSE_MS = 100;

/** A token, or a function that gives a current one. It is asked again before the token expires, and after a refusal. */
export type TokenOption = string | (() => string | Promise<string>);

/** Keeps a client's token current. */
export class TokenSource {
  private readonly option: TokenOption;
  private readonly timeoutMs: number;
  private readonly warn: (warning: WeftlogError) => void;
  private token: string | undefined;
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

  /** The token to connect with. An outage does not make it ask the function again and again. */
  async current(): Promise<string> {
    return this.token ?? this.ask();
  }

  /** A gateway has refused this token, so the next connection needs another. */
  refused(token: string): void {
    if (this.token === token) this.token = undefined;
  }

  /**
   * Resolves once there is a token to replace this one, which expires in `leftMs`. While the function fails or gives
   * the same token, it is asked again at ever shorter intervals. Resolves with false if the time runs out first.
   */
  async renew(token: string, leftMs: number, signal: AbortSignal): Promise<boolean> {
    const endMs = now() + leftMs;
    const dueMs = endMs - Math.min(leftMs / 3, MOST_EARLY_MS);
    while (dueMs - now() > MAX_TIMER_MS) await pause(MAX_TIMER_MS, signal);
    for (let restMs = dueMs - now(); now() + restMs < endMs;) {
      await pause(restMs, signal);
      const next = await this.ask().catch((error: unknown) => queueMicrotask(() => this.warn(error as WeftlogError)));
      if (next !== undefined && next !== token) return true;
      restMs = Math.max((endMs - now()) / 3, MIN_RENEWAL_PAUSE_MS);
    }
    return false;
  }

  private ask(): Promise<string> {
    return (this.asking ??= this.call().finally(() => (this.asking = undefined)));
  }

  /** A function that fails counts as an outage, so requests wait and are retried as they are in any other. */
  private async call(): Promise<string> {
    const { option, timeoutMs } = this;
    if (typeof option === "string") return (this.token = option);
    const late = new WeftlogError("unavailable", `the token function gave no token within ${timeoutMs} ms`);
    const token: unknown = await within(timeoutMs, (async () => option())(), late).catch((cause: unknown) => {
      const reason = cause instanceof Error ? cause.message : String(cause);
      throw new WeftlogError("unavailable", `the token function failed: ${reason}`, {}, { cause });
    });
    if (token === late) throw late;
    if (typeof token !== "string" || token === "") throw invalid("token", "must give a string that is not empty");
    return (this.token = token);
  }
}
