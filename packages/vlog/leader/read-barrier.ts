import type { Host } from "../../log/ports.ts";
import type { Timing } from "../../log/timing.ts";
import type { Problem } from "../../wire/errors.ts";
import type { LeaderClient } from "./leader-client.ts";

const BEHIND: Problem = { code: "unavailable", message: "the gateway could not catch up with the log; try again" };

export type CaughtUp = (problem?: Problem) => void;

export interface CatchUpOptions {
  host: Host;
  timing: Timing;
  leaderClient: LeaderClient;
  /** The metalog position up to which the index is whole. */
  folded(): number;
  /** Told of a position that the metalog is known to have reached. */
  learn(position: number): void;
}

interface Round {
  waiting: CaughtUp[];
  startedMs: number;
  /** Where the leader put its entry, once it has said. */
  position?: number;
}

/**
 * Makes reads linearizable: an entry that the leader appends after a read began follows every append that was answered
 * before it. Readers share a round only if they were waiting when it began.
 */
export class ReadBarrier {
  private readonly options: CatchUpOptions;
  private next: CaughtUp[] = [];
  private round: Round | undefined;

  constructor(options: CatchUpOptions) {
    this.options = options;
  }

  wait(done: CaughtUp): void {
    if (this.next.push(done) === 1) this.options.host.soon(() => this.begin());
  }

  /** To be called when the index has moved, and now and then. */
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
    this.options.leaderClient.ask({ type: "barrier" }, (ruling) => {
      if (ruling === undefined) return this.end(round, BEHIND);
      round.position = ruling.position;
      this.options.learn(ruling.position);
      this.check();
    });
  }

  private end(round: Round, problem?: Problem): void {
    this.round = undefined;
    for (const done of round.waiting) done(problem);
    this.begin();
  }
}
