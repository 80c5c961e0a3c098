import type { Problem } from "../../../wire/errors.ts";
import { chooseShard } from "../../../wire/placement.ts";
import type { AppendRequest } from "../../../wire/requests.ts";
import { isRetryable } from "../../internal/retry.ts";
import { CallOrder } from "./call-order.ts";
import { FramePacker, type QueuedFrame } from "./frame-packer.ts";
import type { Append, Caller, FrameReply, Ports } from "./outgoing.ts";
import { type PlacementOf, PlacementCache } from "./placement-cache.ts";
import type { ProducerMark } from "./producer.ts";

/** With this many packers, idle ones are dropped. Only appends that name nonexistent shards can create so many. */
const MAX_PACKERS = 256;
const ANYWHERE = Symbol("anywhere");
const IDEMPOTENT = Symbol("idempotent");

export type OutboxMarks = (readonly [target: string | symbol, mark: ProducerMark])[];

/**
 * All the unanswered appends of one tenant. An append waits in the `PlacementCache` until its book's placement is
 * known, joins a frame in the `FramePacker` of its target shard, and is sent by that packer's `FrameProducer`. Appends
 * with no placement share one packer, and those with an idempotency key another.
 *
 * The outbox does no I/O. Its driver must call `pump` after `append`, after a reply that leaves appends waiting,
 * when the connection can send again, and at the time that `pump` last returned.
 */
export class Outbox {
  private readonly tenant: string;
  private readonly retryMs: number;
  private readonly ports: Ports;
  private readonly placements: PlacementCache;
  private readonly packers: Map<string | symbol, FramePacker> = new Map();
  private readonly order: CallOrder<QueuedFrame> = new CallOrder(
    (queued, earlier) => queued.packer.follow(queued, earlier),
    (queued, other) => queued.packer.keepsInOrder(other),
  );
  /** A random number that picks among a book's shards, so that each client keeps to one and clients spread out. */
  private readonly spread: number;
  private unreachableSinceMs: number = Infinity;
  /** Whether a frame has been answered since the last look for finished ones. */
  private hasReplies: boolean = false;
  /** The frame and book last given to `order`, unless placed by key or tag. Noting them again would add nothing. */
  private notedFrame: QueuedFrame | undefined;
  private notedBook: string | undefined;

  constructor(tenant: string, retryMs: number, ports: Ports) {
    this.tenant = tenant;
    this.retryMs = retryMs;
    this.ports = { ...ports, send: (request, reply) => this.send(ports, request, reply) };
    this.placements = new PlacementCache(ports, this.route.bind(this));
    this.spread = ports.randomBytes(1)[0]!;
  }

  /** Takes a copy of the append. Throws if it is invalid or over a limit. */
  append(append: Append, caller: Caller): void {
    if (this.hasReplies) this.finishFrames();
    this.placements.add(append, caller);
  }

  /** Sends what may be sent. Returns when to call again, if nothing else happens first. */
  pump(): number {
    this.placements.pump();
    this.finishFrames();
    let wakeAtMs: number;
    // A finished frame may unblock frames of any packer.
    do {
      wakeAtMs = Infinity;
      for (const packer of this.packers.values()) wakeAtMs = Math.min(wakeAtMs, packer.pump());
    } while (this.finishFrames());
    if (this.unreachableSinceMs < Infinity && this.isIdle) this.unreachableSinceMs = Infinity;
    return wakeAtMs;
  }

  /** Reports that no gateway could be reached, or that one refused the token. If `isFinal`, nothing is retried. */
  unreachable(problem: Problem, isFinal: boolean = false): void {
    this.unreachableSinceMs = Math.min(this.unreachableSinceMs, this.ports.now());
    this.finishFrames();
    do {
      for (const packer of this.packers.values()) {
        packer.seal();
        packer.handOver();
        packer.producer.unreachable(problem, this.unreachableSinceMs, isFinal || !isRetryable(problem));
      }
    } while (this.finishFrames());
  }

  /** Forgets the cached placement of a book, or with no book, all that is cached about the tenant's log. */
  forgetPlacement(book?: string): void {
    this.placements.forget(book);
  }

  /** The marks of its producers, by target. With those, a later outbox uses up no more of the tenant's `producers`. */
  marks(): OutboxMarks {
    return [...this.packers].flatMap(([name, { producer }]) => (producer.mark ? [[name, producer.mark] as const] : []));
  }

  /** Call before the first append. */
  resume(marks: OutboxMarks): void {
    for (const [name, mark] of marks) this.packerNamed(name).producer.resume(mark);
  }

  private get isIdle(): boolean {
    for (const packer of this.packers.values()) if (!packer.isIdle) return false;
    return true;
  }

  private route(append: Append, caller: Caller, placementOf: PlacementOf): void {
    const queued = this.packerFor(append, placementOf).add(append, caller);
    for (const record of append.records) {
      if (queued === this.notedFrame && record.book === this.notedBook) continue;
      const placement = placementOf(record.book);
      this.order.note(queued, record, placement);
      this.notedFrame = placement?.by === undefined ? queued : undefined;
      this.notedBook = record.book;
    }
  }

  private packerFor({ records, shard, idempotencyKey }: Append, placementOf: PlacementOf): FramePacker {
    if (idempotencyKey !== undefined) return this.packerNamed(IDEMPOTENT);
    const first = records[0]!;
    const placement = placementOf(first.book);
    return this.packerNamed(shard ?? (placement === undefined ? ANYWHERE : chooseShard(placement, first, this.spread)));
  }

  private packerNamed(name: string | symbol): FramePacker {
    const known = this.packers.get(name);
    if (known !== undefined) return known;
    if (this.packers.size >= MAX_PACKERS)
      for (const [other, packer] of this.packers) if (packer.isIdle) this.packers.delete(other);
    const target = typeof name === "string" ? name : undefined;
    const { tenant, retryMs } = this;
    const packer = new FramePacker({ tenant, target, numbered: name !== IDEMPOTENT, retryMs }, this.ports);
    this.packers.set(name, packer);
    return packer;
  }

  private finishFrames(): boolean {
    let any = false;
    this.hasReplies = false;
    for (const packer of this.packers.values()) {
      for (let queued; (queued = packer.takeFinished()) !== undefined;) {
        this.order.finish(queued);
        any = true;
      }
    }
    return any;
  }

  private send(ports: Ports, request: AppendRequest, reply: FrameReply): boolean {
    const sent = ports.send(request, (answer) => {
      if (!("code" in answer)) this.placements.sawVersion(answer.placementVersion);
      this.hasReplies = true;
      reply(answer);
    });
    if (sent) this.unreachableSinceMs = Infinity;
    return sent;
  }
}
