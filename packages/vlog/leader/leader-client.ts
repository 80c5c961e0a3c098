import type { LeaderReply, LeaderRequest } from "../../log/messages.ts";
import { PendingRequests } from "../../log/pending-requests.ts";
import type { Host } from "../../log/ports.ts";
import type { LogState } from "../../log/state.ts";
import type { Timing } from "../../log/timing.ts";

type OnReply = (reply: LeaderReply | undefined) => void;

/** Sends a gateway's requests to the log's leader, and resends each until it is answered or times out. */
export class LeaderClient {
  private readonly timing: Timing;
  private readonly pending: PendingRequests<{ request: LeaderRequest; done: OnReply }>;

  constructor(host: Host, from: string, state: LogState, timing: Timing) {
    this.timing = timing;
    this.pending = new PendingRequests(host, {
      send: ({ id, request }) => {
        if (state.leader !== undefined) host.send(state.leader.id, { type: "leader-request", from, id, request });
        return timing.retryMs;
      },
      gaveUp: ({ done }) => done(undefined),
    });
  }

  /** `done` gets `undefined` if no leader replies in time. Returns a function that cancels, without calling `done`. */
  ask(request: LeaderRequest, done: OnReply = () => {}): () => void {
    const { id } = this.pending.add({ request, done }, this.timing.giveUpMs);
    return () => void this.pending.take(id);
  }

  receive(id: number, reply: LeaderReply): void {
    this.pending.take(id)?.done(reply);
  }

  /** Resends every pending request at once. Call it when the leader has changed. */
  repeatAll(): void {
    for (const request of this.pending.values()) this.pending.send(request);
  }

  tick(): void {
    this.pending.tick();
  }
}
