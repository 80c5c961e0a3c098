import { abortable, pause, unlessAborted } from "../../primitives/abort.ts";
import { type Problem, WeftlogError } from "../../wire/errors.ts";
import { isRetryable } from "../internal/retry.ts";
import { type Dialer, Link, type LinkOptions } from "./link.ts";
import type { TokenSource } from "./token-source.ts";

/** An upload of this size can sit in the kernel's buffers, where it makes the connection look silent. */
const LARGE_UPLOAD_BYTES = 256 * 1024;
const MAX_SILENCE_FACTOR = 16;
/** However many senders wait, the gateways are dialled no more often than this. */
const REDIAL_PAUSE_MS = 50;

export const CLOSED: Problem = { code: "unavailable", message: "the client is closed" };

/** Waits for a link with space in its window. It is dequeued when `trySend` returns true, or on `unreachable`. */
export interface WaitingSender {
  trySend(link: Link): boolean;
  unreachable(problem: Problem): void;
}

/** Holds a link to the first gateway that answers, and reconnects when a sender needs a link and there is none. */
export class GatewayConnection {
  /** The link that has been welcomed and has not ended. */
  link: Link | undefined;
  /** `close` has been waiting for `retryMs`. Appends are still sent, but are not retried or held back by a quota. */
  isOverdue: boolean = false;
  private readonly dialers: readonly Dialer[];
  private readonly tokens: TokenSource;
  private readonly options: Omit<LinkOptions, "token">;
  /** A queue for each tenant, so that a tenant that has used up its share of the window blocks no other. */
  private readonly queues: Map<string, Set<WaitingSender>> = new Map();
  private readonly closed: AbortController = new AbortController();
  /** Links that were replaced for a failing gateway or a new token, and that still have requests in flight. */
  private readonly retiring: Set<Link> = new Set();
  /** The index at which the next round of dialling starts: 0, unless a link was replaced. */
  private firstDialer: number = 0;
  private isDialling: boolean = false;
  private lastRoundFailed: boolean = false;
  /** Multiplies `silenceMs`. It doubles when a large upload times out, so that one can get through a slow network. */
  private silenceFactor: number = 1;

  constructor(dialers: readonly Dialer[], tokens: TokenSource, options: Omit<LinkOptions, "token">) {
    this.dialers = dialers;
    this.tokens = tokens;
    this.options = options;
  }

  /** Tries each gateway once. */
  async open(signal: AbortSignal | undefined): Promise<void> {
    await abortable<void>(signal, (resolve, reject) => {
      this.enqueue("", {
        trySend: () => {
          resolve();
          return true;
        },
        unreachable: (problem) => reject(WeftlogError.from(problem)),
      });
      return () => this.close();
    });
  }

  /** Sends at once if the window has space, even ahead of queued appends, which a quota may delay for a long time. */
  send(tenant: string, sender: WaitingSender): void {
    if (this.link === undefined || !sender.trySend(this.link)) this.enqueue(tenant, sender);
  }

  /** Never calls the sender before it returns. */
  enqueue(tenant: string, sender: WaitingSender): void {
    this.queues.set(tenant, (this.queues.get(tenant) ?? new Set<WaitingSender>()).add(sender));
    if (this.link === undefined && !this.isDialling) void this.reconnect();
  }

  withdraw(tenant: string, sender: WaitingSender): void {
    const queue = this.queues.get(tenant);
    if (queue?.delete(sender) && queue.size === 0) this.queues.delete(tenant);
  }

  markOverdue(): void {
    this.isOverdue = true;
    for (const link of [this.link, ...this.retiring]) link?.markOverdue();
  }

  close(): void {
    this.closed.abort();
    this.tokens.close();
    for (const link of [this.link, ...this.retiring]) link?.close(CLOSED.message);
    this.refuseQueued(CLOSED);
  }

  private async reconnect(): Promise<void> {
    this.isDialling = true;
    const problem = await this.dialWithToken().catch((error: unknown) =>
      error instanceof WeftlogError ? error.toProblem() : CLOSED,
    );
    this.isDialling = false;
    this.lastRoundFailed = problem !== undefined;
    if (this.link !== undefined) this.serveQueued();
    else this.refuseQueued(problem ?? { code: "unavailable", message: "the gateway closed the connection at once" });
  }

  /** If the token is refused, this asks for another, and tries once more. */
  private async dialWithToken(): Promise<Problem | undefined> {
    const { tokens, closed } = this;
    if (this.lastRoundFailed) await pause(REDIAL_PAUSE_MS, closed.signal);
    for (let isLastTry = !tokens.canRenew; ; isLastTry = true) {
      const token = await unlessAborted(closed.signal, () => tokens.current());
      const problem = await this.dialEach(token);
      if (problem?.code !== "unauthenticated") return problem;
      tokens.refused(token);
      if (isLastTry) return tokens.hasJustExpired(token) ? { ...problem, code: "unavailable" } : problem;
    }
  }

  /** Returns `undefined` on success. A permanent error, such as a bad token, is reported ahead of transient ones. */
  private async dialEach(token: string): Promise<Problem | undefined> {
    const problems: Problem[] = [];
    const order = [...this.dialers.slice(this.firstDialer), ...this.dialers.slice(0, this.firstDialer)];
    this.firstDialer = 0;
    for (const dialer of order) {
      const problem = await this.dial(dialer, token);
      if (problem === undefined) return undefined;
      problems.push(problem);
    }
    const message = `cannot connect: ${problems.map((problem) => problem.message).join("; ")}`;
    return problems.find((problem) => !isRetryable(problem)) ?? { code: "unavailable", message };
  }

  private dial(dialer: Dialer, token: string): Promise<Problem | undefined> {
    return abortable(this.closed.signal, (resolve) => {
      const options = { ...this.options, token, silenceMs: this.options.silenceMs * this.silenceFactor };
      const { tokens, dialers } = this;
      const at = dialers.indexOf(dialer);
      const renew = (): void => this.replace(link, at, "the token is being renewed", ["subscribe"]);
      const link: Link = new Link(dialer, options, {
        welcomed: (expiresInMs, ended) => {
          this.link = link;
          if (this.isOverdue) link.markOverdue();
          if (tokens.canRenew && expiresInMs !== undefined) {
            // It rejects only if the link has ended.
            tokens.renew(token, expiresInMs, ended).then(
              (isRenewed) => isRenewed && renew(),
              () => {},
            );
          }
          resolve(undefined);
        },
        refused() {
          if (!tokens.canRenew) return false;
          tokens.refused(token);
          renew();
          return true;
        },
        windowFreed: () => this.serveQueued(),
        failing: () => {
          if (dialers.length > 1) this.replace(link, at + 1, "the gateway keeps failing", ["read", "subscribe"]);
        },
        closed: (problem, unansweredBytes) => {
          this.retiring.delete(link);
          if (this.link === link) this.lose(unansweredBytes ?? 0);
          resolve(problem);
        },
      });
      return () => link.close(CLOSED.message);
    });
  }

  /** Lets the link finish what it must. The next one is dialled from the gateway at index `from` on. */
  private replace(link: Link, from: number, ...retirement: Parameters<Link["retire"]>): void {
    if (this.link !== link) return;
    this.firstDialer = from % this.dialers.length;
    this.retiring.add(link);
    this.lose(0);
    link.retire(...retirement);
  }

  private lose(silentBytes: number): void {
    this.link = undefined;
    this.silenceFactor = silentBytes >= LARGE_UPLOAD_BYTES ? Math.min(this.silenceFactor * 2, MAX_SILENCE_FACTOR) : 1;
    if (this.queues.size > 0 && !this.isDialling) void this.reconnect();
  }

  private serveQueued(): void {
    if (this.queues.size === 0) return;
    for (const [tenant, queue] of this.queues) {
      for (const sender of queue) {
        if (this.link === undefined || !sender.trySend(this.link)) break;
        this.withdraw(tenant, sender);
      }
    }
  }

  private refuseQueued(problem: Problem): void {
    const senders = [...this.queues.values()].flatMap((queue) => [...queue]);
    this.queues.clear();
    for (const sender of senders) sender.unreachable(problem);
  }
}
