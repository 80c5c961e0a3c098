import { hasCode } from "../bookkeeping/backoff.ts";
import { Actions } from "./actions.ts";
import { Backlog } from "./backlog.ts";
import { Bodies } from "./bodies.ts";
import { Compactor } from "./compactor.ts";
import { Ledger } from "./ledger.ts";
import { Popper } from "./popper.ts";
import type { Home } from "./queue-book.ts";
import type { Settings } from "./records.ts";

/** All that a handle needs beyond pushing. While it has no call and no upkeep, it costs nothing but its memory. */
export class Engine {
  readonly ledger: Ledger;
  readonly bodies: Bodies;
  readonly backlog: Backlog;
  readonly actions: Actions;
  readonly popper: Popper;
  readonly compactor: Compactor;
  private readonly life: AbortController = new AbortController();

  private constructor(home: Home, settings: Settings) {
    this.ledger = new Ledger(home, settings, this.life.signal);
    this.bodies = new Bodies(this.ledger);
    this.backlog = new Backlog(this.ledger, this.bodies);
    this.actions = new Actions(this.ledger);
    this.popper = new Popper(this.ledger, this.backlog, this.bodies, this.actions);
    this.compactor = new Compactor(this.ledger, this.backlog, this.bodies);
    this.ledger.onWritten = () => this.compactor.consider();
    this.ledger.onFailure = (error) => this.halt(home.explained(error));
    this.ledger.onOrphans = (claimed) => claimed.forEach(({ id, claim }) => this.actions.release(id, claim));
  }

  static async start(home: Home): Promise<Engine> {
    const engine = new Engine(home, await home.open());
    await engine.ledger.load().catch((error: unknown) => Promise.reject(home.explained(error)));
    return engine;
  }

  get isRunning(): boolean {
    return !this.life.signal.aborted;
  }

  /** Halts if the queue was deleted while the engine was not following it. */
  async checkAlive(): Promise<void> {
    await this.ledger.checkSame().catch((error: unknown) => {
      if (!hasCode(error, "not_found")) throw error;
      this.ledger.onFailure(error);
    });
  }

  /** Finishes what is being written. */
  async stop(reason: Error): Promise<void> {
    await this.popper.dismiss();
    await this.actions.drained();
    await this.compactor.finish();
    this.halt(reason);
  }

  /** Fails whatever waits. */
  halt(reason: unknown): void {
    this.life.abort(reason);
    void this.compactor.stop();
  }
}
