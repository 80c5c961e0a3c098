import type { Problem } from "../../../wire/errors.ts";
import { chooseShard } from "../../../wire/placement.ts";
import type { Verdict } from "../../../wire/requests.ts";
import { isPassing } from "../../internal/retry.ts";
import { CallOrder } from "./call-order.ts";
import { FramePacker, type Turn } from "./frame-packer.ts";
import type { Append, Caller, Ports } from "./outgoing.ts";
import { type PlacementOf, PlacementCache } from "./placement-cache.ts";

/** Past this many lanes idle ones are dropped. Only names of shards that do not exist can make so many. */
const MAX_LANES = 256;
const ANYWHERE = Symbol("anywhere");
const KEYED = Symbol("keyed");

/**
 * All the unanswered appends of one tenant. An append passes the router, which knows its book's placement, joins a
 * frame in the lane of its target, and is sent by that lane's producer.
 *
 * The driver calls `pump` after `append`, after any reply, when there is room to send again, and at the time that
 * `pump` last returned.
 */
export class Outbox {
  private readonly tenant: string;
  private readonly retryMs: number;
  private readonly ports: Ports;
  private readonly router: PlacementCache;
  private readonly lanes: Map<string | symbol, FramePacker> = new Map();
  private readonly order: CallOrder<Turn> = new CallOrder(
    (turn, earlier) => turn.lane.follow(turn, earlier),
    (turn, other) => turn.lane.keepsInOrder(other),
  );
  /** Spreads clients over a book's set of shards, while each stays on one. */
  private readonly spread: number;
  private unreachableSince: number = Infinity;
  /** The record noted last, if its book has one order. The next of that book in that frame adds nothing. */
  private noted: { turn: Turn; book: string } | undefined;

  constructor(tenant: string, retryMs: number, ports: Ports) {
    this.tenant = tenant;
    this.retryMs = retryMs;
    this.ports = { ...ports, send: (request, reply) => this.send(ports, request, reply) };
    this.router = new PlacementCache(ports, (append, caller, placementOf) => this.route(append, caller, placementOf));
    this.spread = ports.randomBytes(1)[0]!;
  }

  /** Copies the append, or throws if it breaks a rule. */
  append(append: Append, caller: Caller): void {
    this.router.add(append, caller);
  }

  /** Sends what may be sent. Returns when to call again, if nothing else happens first. */
  pump(): number {
    this.router.pump();
    let wakeAt = Infinity;
    this.untilStill(() => {
      wakeAt = Infinity;
      for (const lane of this.lanes.values()) {
        lane.handOver();
        wakeAt = Math.min(wakeAt, lane.producer.pump());
        // Numbering may just have emptied the backlog that kept the open frame growing.
        lane.handOver();
        wakeAt = Math.min(wakeAt, lane.producer.pump());
      }
    });
    if (this.isIdle) this.unreachableSince = Infinity;
    return wakeAt;
  }

  /** No gateway could be reached, or the one that was refused the token. If it `isFinal`, nothing is tried again. */
  unreachable(problem: Problem, isFinal: boolean = false): void {
    this.unreachableSince = Math.min(this.unreachableSince, this.ports.now());
    this.untilStill(() => {
      for (const lane of this.lanes.values()) {
        lane.seal();
        lane.handOver();
        lane.producer.unreachable(problem, this.unreachableSince, isFinal || !isPassing(problem));
      }
    });
  }

  /** With no book, forgets all that is known of the tenant's log. */
  forgetPlacement(book?: string): void {
    this.router.forget(book);
  }

  private get isIdle(): boolean {
    for (const lane of this.lanes.values()) if (!lane.isIdle) return false;
    return true;
  }

  private route(append: Append, caller: Caller, placementOf: PlacementOf): void {
    const turn = this.laneFor(append, placementOf).add(append, caller);
    for (const record of append.records) {
      if (turn === this.noted?.turn && record.book === this.noted.book) continue;
      const placement = placementOf(record.book);
      this.order.note(turn, record, placement);
      this.noted = placement?.by === undefined ? { turn, book: record.book } : undefined;
    }
  }

  private laneFor({ records, shard, idempotencyKey }: Append, placementOf: PlacementOf): FramePacker {
    if (idempotencyKey !== undefined) return this.lane(KEYED);
    const first = records[0]!;
    const placement = placementOf(first.book);
    return this.lane(shard ?? (placement === undefined ? ANYWHERE : chooseShard(placement, first, this.spread)));
  }

  private lane(name: string | symbol): FramePacker {
    const known = this.lanes.get(name);
    if (known !== undefined) return known;
    if (this.lanes.size >= MAX_LANES) for (const [other, lane] of this.lanes) if (lane.isIdle) this.lanes.delete(other);
    const target = typeof name === "string" ? name : undefined;
    const lane = new FramePacker(
      { tenant: this.tenant, target, numbered: name !== KEYED, retryMs: this.retryMs },
      this.ports,
    );
    this.lanes.set(name, lane);
    return lane;
  }

  /** A frame that finishes may free another in any lane. */
  private untilStill(step: () => void): void {
    this.finishFrames();
    do step();
    while (this.finishFrames());
  }

  private finishFrames(): boolean {
    let any = false;
    for (const lane of this.lanes.values()) {
      for (const turn of lane.takeFinished()) {
        this.order.finish(turn);
        any = true;
      }
    }
    return any;
  }

  private send(ports: Ports, ...[request, reply]: Parameters<Ports["send"]>): boolean {
    const sent = ports.send(request, (answer: Verdict | Problem) => {
      if (!("code" in answer)) this.router.heardVersion(answer.placementVersion);
      reply(answer);
    });
    if (sent) this.unreachableSince = Infinity;
    return sent;
  }
}
