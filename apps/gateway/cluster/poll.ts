import type { Message } from "../../../packages/log/messages.ts";
import type { Address, Host, Role } from "../../../packages/log/ports.ts";
import type { Timing } from "../../../packages/log/timing.ts";

/** Every gateway, whichever logs it indexes. */
const POLLED: Address = "polled";

export interface PollOptions<Question> {
  host: Host;
  timing: Timing;
  /** The gateway run's id. */
  id: string;
  /** It changes nothing, since a question may come twice. */
  answer(question: Question): unknown;
}

interface Round<Question> {
  question: Question;
  silent: Set<Address>;
  answers: unknown[];
  repeatAtMs: number;
  deadlineMs: number;
  done(answers: unknown[]): void;
}

/** Asks all the gateways of a cluster one question, this one too. One that has gone silent is left out. */
export class Poll<Question> implements Role {
  readonly addresses: readonly [Address, Address];
  private readonly options: PollOptions<Question>;
  /** When each was last heard. */
  private readonly peers: Map<Address, number> = new Map();
  private readonly rounds: Map<number, Round<Question>> = new Map();
  private nextId: number = 1;
  private offerAtMs: number = -Infinity;

  constructor(options: PollOptions<Question>) {
    this.options = options;
    this.addresses = [`poll-${options.id}`, POLLED];
  }

  ask(question: Question): Promise<unknown[]> {
    const { host, timing } = this.options;
    return new Promise((done) => {
      const [silent, answers] = [new Set(this.peers.keys()), [this.options.answer(question)]];
      const deadlineMs = host.monotonicMs() + timing.giveUpMs;
      const round = { question, silent, answers, repeatAtMs: -Infinity, deadlineMs, done };
      this.rounds.set(this.nextId, round);
      this.pursue(this.nextId++, round);
    });
  }

  receive(message: Message): void {
    const { host } = this.options;
    const [self] = this.addresses;
    if (message.type === "offer" && message.from !== self) {
      this.peers.set(message.from, host.monotonicMs());
    } else if (message.type === "forward") {
      const value = [self, this.options.answer(message.values[0] as Question)];
      host.send(message.from, { type: "forwarded", id: message.id, value });
    } else if (message.type === "forwarded") {
      const [from, answer] = message.value as [Address, unknown];
      const round = this.rounds.get(message.id);
      if (!round?.silent.delete(from)) return;
      round.answers.push(answer);
      this.pursue(message.id, round);
    }
  }

  tick(): void {
    const { host, timing } = this.options;
    const nowMs = host.monotonicMs();
    for (const [peer, atMs] of this.peers) if (nowMs - atMs > timing.detectMs) this.peers.delete(peer);
    for (const [id, round] of this.rounds) this.pursue(id, round);
    if (nowMs < this.offerAtMs) return;
    this.offerAtMs = nowMs + timing.heartbeatMs;
    host.send(POLLED, { type: "offer", from: this.addresses[0] });
  }

  /** Ends each round with the answers that it has. */
  close(): void {
    this.peers.clear();
    for (const [id, round] of this.rounds) this.pursue(id, round);
  }

  private pursue(id: number, round: Round<Question>): void {
    const { host, timing } = this.options;
    const nowMs = host.monotonicMs();
    for (const peer of round.silent) if (!this.peers.has(peer)) round.silent.delete(peer);
    if (round.silent.size === 0 || nowMs > round.deadlineMs) {
      this.rounds.delete(id);
      return round.done(round.answers);
    }
    if (nowMs < round.repeatAtMs) return;
    round.repeatAtMs = nowMs + timing.retryMs;
    const [from] = this.addresses;
    for (const peer of round.silent)
      host.send(peer, { type: "forward", from, id, floor: 0, method: "poll", values: [round.question] });
  }
}
