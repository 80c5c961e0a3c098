import { WeftlogError } from "../../../wire/errors.ts";
import { FrameBuilder } from "../../../wire/frame.ts";
import { MAX_APPEND_RECORDS } from "../../../wire/limits.ts";
import { takeMemory } from "../../../wire/message-memory.ts";
import { type Append, APPEND_OVERHEAD_BYTES, type Caller, type Ports, writeAppend } from "./outgoing.ts";
import { PendingFrame } from "./pending-frame.ts";
import { FrameProducer, type ProducerOptions } from "./producer.ts";

/** A frame of several appends stays near this size, so that several are in flight and none holds up a batch. */
export const FRAME_BYTES: number = 256 * 1024;

/** A builder that has grown to a frame's size, for whichever lane opens the next. One for each lane would add up. */
let spareBuilder: FrameBuilder | undefined;

/** A frame's place in line. */
export interface QueuedFrame {
  readonly packer: FramePacker;
  readonly frame: PendingFrame;
  /** Frames that must be finished before this one is sent. They are sealed, so that these links form no cycle. */
  readonly follows: Set<QueuedFrame>;
  /** Its callers have been told, and so have those of every frame before it in its lane. */
  finished: boolean;
}

/** Packs the appends for one target into frames, and hands each to the target's producer when its turn comes. */
export class FramePacker {
  readonly producer: FrameProducer;
  private readonly options: ProducerOptions;
  private readonly ports: Ports;
  private open: { queued: QueuedFrame; builder: FrameBuilder } | undefined;
  private readonly sealed: QueuedFrame[] = [];
  private readonly handedOver: QueuedFrame[] = [];

  constructor(options: ProducerOptions, ports: Ports) {
    this.options = options;
    this.ports = ports;
    this.producer = new FrameProducer(options, ports);
  }

  get isIdle(): boolean {
    return this.open === undefined && this.sealed.length === 0 && this.handedOver.length === 0;
  }

  /** Returns the frame that took the append, or throws if the append breaks a rule. */
  add(append: Append, caller: Caller): QueuedFrame {
    if (!this.fits(append)) this.seal();
    const { queued, builder } = this.open ?? this.newFrame(append);
    const sizeBefore = builder.size;
    try {
      writeAppend(builder, append);
    } catch (error) {
      const mayFitAlone = builder.appends > 0 && error instanceof WeftlogError && error.details.field === "append";
      if (!mayFitAlone) throw error;
      this.seal();
      return this.add(append, caller);
    }
    this.open ??= { queued, builder };
    queued.frame.add(caller, builder.size - sizeBefore + APPEND_OVERHEAD_BYTES);
    return queued;
  }

  /** Whether the producer's numbers keep this frame in order with the lane's others. */
  keepsInOrder(queued: QueuedFrame): boolean {
    return queued.packer === this && this.options.numbered;
  }

  /** Makes `turn`, of this lane, wait for `earlier`, unless they are kept in order anyway. */
  follow(queued: QueuedFrame, earlier: QueuedFrame): void {
    if (earlier.finished || this.keepsInOrder(earlier)) return;
    if (earlier.packer.open?.queued === earlier) earlier.packer.seal();
    queued.follows.add(earlier);
  }

  /** Takes out the frames that are finished. */
  takeFinished(): QueuedFrame[] {
    const firstUnsettled = this.handedOver.findIndex(({ frame }) => !frame.isSettled);
    const finished = this.handedOver.splice(0, firstUnsettled < 0 ? Infinity : firstUnsettled);
    for (const queued of finished) queued.finished = true;
    return finished;
  }

  /** The open frame is left to grow for as long as it could not be sent anyway. */
  handOver(): void {
    for (;;) {
      if (this.sealed.length === 0 && !this.producer.isBehind) this.seal();
      const queued = this.sealed[0];
      if (queued === undefined) return;
      for (const earlier of queued.follows) if (!earlier.finished) return;
      queued.follows.clear();
      this.sealed.shift();
      this.handedOver.push(queued);
      this.producer.add(queued.frame);
    }
  }

  seal(): void {
    if (this.open === undefined) return;
    const { queued, builder } = this.open;
    queued.frame.bytes = builder.finish(takeMemory(builder.size));
    if (builder.capacity <= 4 * FRAME_BYTES) spareBuilder = builder;
    queued.frame.sealedAtMs = this.ports.now();
    this.sealed.push(queued);
    this.open = undefined;
  }

  private fits({ records, shard }: Append): boolean {
    if (this.open === undefined || !this.options.numbered || this.open.queued.frame.shard !== shard) return false;
    const { builder } = this.open;
    let size = builder.size;
    for (const { data } of records) size += data.length;
    const maxBytes = Math.min(this.producer.frameBytes ?? Infinity, FRAME_BYTES);
    return size <= maxBytes && builder.records + records.length <= MAX_APPEND_RECORDS;
  }

  private newFrame({ shard, idempotencyKey }: Append): { queued: QueuedFrame; builder: FrameBuilder } {
    const frame = new PendingFrame(this.ports, shard, idempotencyKey);
    const builder = spareBuilder ?? new FrameBuilder();
    spareBuilder = undefined;
    return { queued: { packer: this, frame, follows: new Set(), finished: false }, builder };
  }
}
