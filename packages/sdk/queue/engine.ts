import { Actions } from "./actions.ts";
import { Backlog } from "./backlog.ts";
import { Bodies } from "./bodies.ts";
import { Compactor } from "./compactor.ts";
import type { Home } from "./home.ts";
import { Ledger } from "./ledger.ts";
import { Popper } from "./popper.ts";
import type { Settings } from "./records.ts";

/** All that a handle needs beyond pushing. It follows the queue's entries from its start until it stops or fails. */
export class Engine {
  readonly ledger: Ledger;
  readonly bodies: Bodies;
  readonly backlog: Backlog;
  readonly actions: Actions;
  readonly popper: Popper;
  private readonly compactor: Compactor;
  private readonly life: AbortController = new AbortController();

  private constructor(home: Home, settings: Settings) {
    this.ledger = new Ledger(home, settings, this.life.signal);
    this.bodies = new Bodies(this.ledger);
    this.backlog = new Backlog(this.ledger, this.bodies);
    this.actions = new Actions(this.ledger);
    this.popper = new Popper(this.ledger, this.backlog, this.bodies, this.actions);
    this.compactor = new Compactor(this.ledger, this.backlog, this.bodies);
    this.ledger.onWritten = () => this.compactor.consider();
    this.ledger.onOrphans = (claimed) => claimed.forEach(({ id, claim }) => this.actions.release(id, claim));
  }

  static async start(home: Home): Promise<Engine> {
    const engine = new Engine(home, await home.open());
    await engine.ledger.load().catch((error: unknown) => Promise.reject(home.explained(error)));
    engine.ledger.follow().catch((error: unknown) => engine.halt(home.explained(error)));
    return engine;
  }

  get isRunning(): boolean {
    return !this.life.signal.aborted;
  }

  /** Finishes what is being written. */
  async stop(reason: Error): Promise<void> {
    await this.popper.dismiss();
    await this.actions.drained();
    await this.compactor.stop();
    this.halt(reason);
  }

  /** Fails whatever waits. */
  halt(reason: unknown): void {
    this.life.abort(reason);
    void this.compactor.stop();
  }
}
