import { WeftlogError } from "../../../wire/errors.ts";
import { FrameBuilder } from "../../../wire/frame.ts";
import { MAX_APPEND_RECORDS } from "../../../wire/limits.ts";
import { takeMemory } from "../../../wire/message-memory.ts";
import { type Append, APPEND_OVERHEAD_BYTES, type Caller, type Ports, writeAppend } from "./outgoing.ts";
import { PendingFrame } from "./pending-frame.ts";
import { Producer, type ProducerOptions } from "./producer.ts";

/** A frame of several appends stays near this size, so that several are in flight and none holds up a batch. */
export const FRAME_BYTES: number = 256 * 1024;

/** A builder that has grown to a frame's size, for whichever lane opens the next. One for each lane would add up. */
let spareBuilder: FrameBuilder | undefined;

/** A frame's place in line. */
export interface Turn {
  readonly lane: FramePacker;
  readonly frame: PendingFrame;
  /** Frames that must be finished before this one is sent. They are sealed, so that these links form no cycle. */
  readonly follows: Set<Turn>;
  /** Its callers have been told, and so have those of every frame before it in its lane. */
  finished: boolean;
}

/** Packs the appends for one target into frames, and hands each to the target's producer when its turn comes. */
export class FramePacker {
  readonly producer: Producer;
  private readonly options: ProducerOptions;
  private readonly ports: Ports;
  private open: { turn: Turn; builder: FrameBuilder } | undefined;
  private readonly sealed: Turn[] = [];
  private readonly handedOver: Turn[] = [];

  constructor(options: ProducerOptions, ports: Ports) {
    this.options = options;
    this.ports = ports;
    this.producer = new Producer(options, ports);
  }

  get isIdle(): boolean {
    return this.open === undefined && this.sealed.length === 0 && this.handedOver.length === 0;
  }

  /** Returns the frame that took the append, or throws if the append breaks a rule. */
  add(append: Append, caller: Caller): Turn {
    if (!this.hasRoomFor(append)) this.seal();
    const { turn, builder } = this.open ?? this.newFrame(append);
    const sizeBefore = builder.size;
    try {
      writeAppend(builder, append);
    } catch (error) {
      const mayFitAlone = builder.appends > 0 && error instanceof WeftlogError && error.details.field === "append";
      if (!mayFitAlone) throw error;
      this.seal();
      return this.add(append, caller);
    }
    this.open ??= { turn, builder };
    turn.frame.add(caller, builder.size - sizeBefore + APPEND_OVERHEAD_BYTES);
    return turn;
  }

  /** Whether the producer's numbers keep this frame in order with the lane's others. */
  keepsInOrder(turn: Turn): boolean {
    return turn.lane === this && this.options.numbered;
  }

  /** Makes `turn`, of this lane, wait for `earlier`, unless they are kept in order anyway. */
  follow(turn: Turn, earlier: Turn): void {
    if (earlier.finished || this.keepsInOrder(earlier)) return;
    if (earlier.lane.open?.turn === earlier) earlier.lane.seal();
    turn.follows.add(earlier);
  }

  /** Takes out the frames that are finished. */
  takeFinished(): Turn[] {
    const firstUntold = this.handedOver.findIndex(({ frame }) => !frame.told);
    const finished = this.handedOver.splice(0, firstUntold < 0 ? Infinity : firstUntold);
    for (const turn of finished) turn.finished = true;
    return finished;
  }

  /** The open frame is left to grow for as long as it could not be sent anyway. */
  handOver(): void {
    for (;;) {
      if (this.sealed.length === 0 && !this.producer.isBehind) this.seal();
      const turn = this.sealed[0];
      if (turn === undefined) return;
      for (const earlier of turn.follows) if (!earlier.finished) return;
      turn.follows.clear();
      this.sealed.shift();
      this.handedOver.push(turn);
      this.producer.add(turn.frame);
    }
  }

  seal(): void {
    if (this.open === undefined) return;
    const { turn, builder } = this.open;
    turn.frame.bytes = builder.finish(takeMemory(builder.size));
    if (builder.capacity <= 4 * FRAME_BYTES) spareBuilder = builder;
    turn.frame.sealedAt = this.ports.now();
    this.sealed.push(turn);
    this.open = undefined;
  }

  private hasRoomFor({ records, shard }: Append): boolean {
    if (this.open === undefined || !this.options.numbered || this.open.turn.frame.shard !== shard) return false;
    const { builder } = this.open;
    let size = builder.size;
    for (const { data } of records) size += data.length;
    const mostBytes = Math.min(this.producer.frameBytes ?? Infinity, FRAME_BYTES);
    return size <= mostBytes && builder.records + records.length <= MAX_APPEND_RECORDS;
  }

  private newFrame({ shard, idempotencyKey }: Append): { turn: Turn; builder: FrameBuilder } {
    const frame = new PendingFrame(this.ports, shard, idempotencyKey);
    const builder = spareBuilder ?? new FrameBuilder();
    spareBuilder = undefined;
    return { turn: { lane: this, frame, follows: new Set(), finished: false }, builder };
  }
}
