import type { LeaderRequest, LeaderReply } from "../../log/messages.ts";
import type { Host } from "../../log/ports.ts";
import type { LogState } from "../../log/state.ts";
import type { Timing } from "../../log/timing.ts";

interface Asked {
  petition: LeaderRequest;
  done(ruling: LeaderReply | undefined): void;
  startedMs: number;
  sentMs: number;
}

/** Asks the leader for things, again and again until it rules. */
export class LeaderClient {
  private readonly host: Host;
  private readonly id: string;
  private readonly state: LogState;
  private readonly timing: Timing;
  private readonly asked: Map<number, Asked> = new Map();
  private nextId: number = 1;

  constructor(host: Host, id: string, state: LogState, timing: Timing) {
    this.host = host;
    this.id = id;
    this.state = state;
    this.timing = timing;
  }

  /** `done` gets `undefined` if no leader ruled in time. Returns the way to stop asking, after which it gets nothing. */
  ask(petition: LeaderRequest, done: (ruling: LeaderReply | undefined) => void = () => {}): () => void {
    const id = this.nextId++;
    const asked = { petition, done, startedMs: this.host.monotonicMs(), sentMs: 0 };
    this.asked.set(id, asked);
    this.send(id, asked);
    return () => void this.asked.delete(id);
  }

  receive(id: number, ruling: LeaderReply | undefined): void {
    const asked = this.asked.get(id);
    this.asked.delete(id);
    asked?.done(ruling);
  }

  /** For when the leader has changed. */
  repeatAll(): void {
    for (const [id, asked] of this.asked) this.send(id, asked);
  }

  tick(): void {
    const nowMs = this.host.monotonicMs();
    for (const [id, asked] of this.asked) {
      if (nowMs - asked.startedMs >= this.timing.giveUpMs) this.receive(id, undefined);
      else if (nowMs - asked.sentMs >= this.timing.retryMs) this.send(id, asked);
    }
  }

  private send(id: number, asked: Asked): void {
    const { leader } = this.state;
    asked.sentMs = this.host.monotonicMs();
    if (leader !== undefined)
      this.host.send(leader.id, { type: "leader-request", from: this.id, id, petition: asked.petition });
  }
}
