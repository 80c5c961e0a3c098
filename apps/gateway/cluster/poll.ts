import { type Message, opaque, opaqueBody } from "../../../packages/log/messages.ts";
import { PendingRequests } from "../../../packages/log/pending-requests.ts";
import type { Address, Host, Role } from "../../../packages/log/ports.ts";
import type { Timing } from "../../../packages/log/timing.ts";

/** The address of every gateway, whichever logs it indexes. */
const POLLED: Address = "polled";

type PollMessage<Question> =
  | { type: "poll-presence"; from: Address }
  | { type: "poll-question"; from: Address; id: number; question: Question }
  | { type: "poll-answer"; from: Address; id: number; answer: unknown };

export interface PollOptions<Question> {
  host: Host;
  timing: Timing;
  /** The id of this run of the gateway. */
  id: string;
  /** Must have no side effects, since a question may arrive twice. */
  answer(question: Question): unknown;
}

interface Round<Question> {
  question: Question;
  unanswered: Set<Address>;
  answers: unknown[];
  done: (answers: unknown[]) => void;
}

/** Asks every gateway of a cluster, this one included, the same question. A gateway that fails is left out. */
export class Poll<Question> implements Role {
  readonly addresses: readonly [Address, Address];
  private readonly options: PollOptions<Question>;
  /** When each other gateway last announced itself. */
  private readonly peers: Map<Address, number> = new Map();
  private readonly rounds: PendingRequests<Round<Question>>;
  private announceAtMs: number = -Infinity;

  constructor(options: PollOptions<Question>) {
    this.options = options;
    this.addresses = [`poll-${options.id}`, POLLED];
    this.rounds = new PendingRequests(options.host, {
      send: ({ id, question, unanswered }) => {
        for (const peer of unanswered)
          this.send(peer, { type: "poll-question", from: this.addresses[0], id, question });
        return options.timing.retryMs;
      },
      shouldGiveUp: (round) => this.isComplete(round),
      gaveUp: ({ done, answers }) => done(answers),
    });
  }

  ask(question: Question): Promise<unknown[]> {
    return new Promise((done) => {
      const [unanswered, answers] = [new Set(this.peers.keys()), [this.options.answer(question)]];
      if (unanswered.size === 0) done(answers);
      else this.rounds.add({ question, unanswered, answers, done }, this.options.timing.giveUpMs);
    });
  }

  receive(message: Message): void {
    const body = opaqueBody<PollMessage<Question>>(message);
    const [from] = this.addresses;
    if (body?.type === "poll-presence" && body.from !== from) {
      this.peers.set(body.from, this.options.host.monotonicMs());
    } else if (body?.type === "poll-question") {
      this.send(body.from, { type: "poll-answer", from, id: body.id, answer: this.options.answer(body.question) });
    } else if (body?.type === "poll-answer") {
      const round = this.rounds.get(body.id);
      if (!round?.unanswered.delete(body.from)) return;
      round.answers.push(body.answer);
      if (this.isComplete(round)) this.rounds.take(body.id)?.done(round.answers);
    }
  }

  tick(): void {
    const { host, timing } = this.options;
    const nowMs = host.monotonicMs();
    for (const [peer, atMs] of this.peers) if (nowMs - atMs > timing.detectMs) this.peers.delete(peer);
    this.rounds.tick();
    if (nowMs < this.announceAtMs) return;
    this.announceAtMs = nowMs + timing.heartbeatMs;
    this.send(POLLED, { type: "poll-presence", from: this.addresses[0] });
  }

  /** Ends each round with the answers that it has. */
  close(): void {
    this.peers.clear();
    this.rounds.tick();
  }

  /** Stops waiting for the gateways that have failed, and says whether all the others have answered. */
  private isComplete({ unanswered }: Round<Question>): boolean {
    for (const peer of unanswered) if (!this.peers.has(peer)) unanswered.delete(peer);
    return unanswered.size === 0;
  }

  private send(to: Address, body: PollMessage<Question>): void {
    this.options.host.send(to, opaque(body, body.type !== "poll-presence"));
  }
}
