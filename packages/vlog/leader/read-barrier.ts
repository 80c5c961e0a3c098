import type { RoleSetup } from "../../log/ports.ts";
import type { Problem } from "../../wire/errors.ts";
import type { LeaderClient } from "./leader-client.ts";

const BEHIND: Problem = { code: "unavailable", message: "the gateway could not catch up with the log; try again" };

export type CaughtUp = (problem?: Problem) => void;

export interface ReadBarrierOptions extends Pick<RoleSetup, "host" | "timing"> {
  leaderClient: LeaderClient;
  /** The metalog position up to which the index has folded every entry. */
  folded(): number;
  /** Called with a position that the metalog is known to have reached. */
  learn(position: number): void;
}

interface Round {
  waiting: CaughtUp[];
  startedMs: number;
  /** The position of the leader's entry, once the leader has replied. */
  position?: number;
}

/**
 * Makes reads linearizable. A read has the leader append an entry, and waits for the index to reach it: that entry
 * follows every append answered before the read began. Reads share a round only if they were waiting when it began.
 */
export class ReadBarrier {
  private readonly options: ReadBarrierOptions;
  private next: CaughtUp[] = [];
  private round: Round | undefined;

  constructor(options: ReadBarrierOptions) {
    this.options = options;
  }

  wait(done: CaughtUp): void {
    if (this.next.push(done) === 1) this.options.host.soon(() => this.begin());
  }

  /** Call this whenever the index has advanced, and on each tick. */
  check(): void {
    const { round, options } = this;
    if (round?.position === undefined) return;
    if (options.folded() >= round.position) this.end(round);
    else if (options.host.monotonicMs() - round.startedMs >= options.timing.giveUpMs) this.end(round, BEHIND);
  }

  private begin(): void {
    if (this.round !== undefined || this.next.length === 0) return;
    const round: Round = { waiting: this.next, startedMs: this.options.host.monotonicMs() };
    [this.round, this.next] = [round, []];
    this.options.leaderClient.ask({ type: "barrier" }, (reply) => {
      if (reply === undefined) return this.end(round, BEHIND);
      round.position = reply.position;
      this.options.learn(reply.position);
      this.check();
    });
  }

  private end(round: Round, problem?: Problem): void {
    this.round = undefined;
    for (const done of round.waiting) done(problem);
    this.begin();
  }
}
