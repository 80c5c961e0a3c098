import { shortList } from "../../../primitives/short-list.ts";
import { WeftlogError } from "../../../wire/errors.ts";
import { FrameBuilder } from "../../../wire/frame.ts";
import { MAX_APPEND_RECORDS } from "../../../wire/limits.ts";
import { takeMemory } from "../../../wire/message-memory.ts";
import { type Append, APPEND_OVERHEAD_BYTES, type Caller, type Ports, writeAppend } from "./outgoing.ts";
import { PendingFrame } from "./pending-frame.ts";
import { FrameProducer, type ProducerOptions } from "./producer.ts";

/** The target size of a frame. It is small enough that several are in flight, and that none delays a server's batch. */
export const FRAME_BYTES: number = 256 * 1024;

/** Grown builders, reused by whichever packers open the next frames. One for each packer would waste memory. */
const spareBuilders: FrameBuilder[] = [];
let spareBytes = 0;
const MAX_SPARE_BYTES = 4 * FRAME_BYTES;

/** A frame in its packer's queue. */
export class QueuedFrame {
  readonly packer: FramePacker;
  readonly frame: PendingFrame;
  /** Until the frame is sealed. */
  builder: FrameBuilder | undefined = takeSpare();
  /** Frames that must finish before this one is sent. Each is sealed when it is added, so there can be no cycle. */
  follows: Set<QueuedFrame> | undefined;
  /** This frame and all earlier frames of its packer are settled. */
  finished: boolean = false;

  constructor(packer: FramePacker, frame: PendingFrame) {
    this.packer = packer;
    this.frame = frame;
  }
}

/** Packs the appends for one target shard into frames, and gives each to its producer once it may be sent. */
export class FramePacker {
  readonly producer: FrameProducer;
  private readonly options: ProducerOptions;
  private readonly ports: Ports;
  private open: QueuedFrame | undefined;
  private readonly sealed: QueuedFrame[] = shortList();
  private readonly handedOver: QueuedFrame[] = shortList();

  constructor(options: ProducerOptions, ports: Ports) {
    this.options = options;
    this.ports = ports;
    this.producer = new FrameProducer(options, ports);
  }

  get isIdle(): boolean {
    return this.open === undefined && this.sealed.length === 0 && this.handedOver.length === 0;
  }

  /** Returns the frame that took the append, or throws if the append is invalid or over a limit. */
  add(append: Append, caller: Caller): QueuedFrame {
    if (!this.fits(append)) this.seal();
    const queued =
      this.open ?? new QueuedFrame(this, new PendingFrame(this.ports, append.shard, append.idempotencyKey));
    const builder = queued.builder!;
    const sizeBefore = builder.size;
    try {
      writeAppend(builder, append);
    } catch (error) {
      const mayFitAlone = builder.appends > 0 && error instanceof WeftlogError && error.details.field === "append";
      if (!mayFitAlone) throw error;
      this.seal();
      return this.add(append, caller);
    }
    this.open = queued;
    queued.frame.add(caller, builder.size - sizeBefore + APPEND_OVERHEAD_BYTES);
    return queued;
  }

  /** Whether the frame is one of this packer's, and is kept in order with the others by the producer's numbers. */
  keepsInOrder(queued: QueuedFrame): boolean {
    return queued.packer === this && this.options.numbered;
  }

  /** Makes `queued`, a frame of this packer, wait for `earlier`, unless the producer keeps them in order anyway. */
  follow(queued: QueuedFrame, earlier: QueuedFrame): void {
    if (earlier.finished || this.keepsInOrder(earlier)) return;
    if (earlier.packer.open === earlier) earlier.packer.seal();
    (queued.follows ??= new Set()).add(earlier);
  }

  /** Removes and returns the oldest frame, if it is finished. */
  takeFinished(): QueuedFrame | undefined {
    if (this.handedOver.length === 0 || !this.handedOver[0]!.frame.isSettled) return undefined;
    const queued = this.handedOver.shift()!;
    queued.finished = true;
    return queued;
  }

  /** Sends what may be sent. Returns when to call again, if no answer comes first. */
  pump(): number {
    this.handOver();
    const wakeAtMs = this.producer.pump();
    if (this.open === undefined) return wakeAtMs;
    // That pump may have emptied the producer's backlog, in which case the open frame can be sent too.
    this.handOver();
    return Math.min(wakeAtMs, this.producer.pump());
  }

  /** Gives the producer the frames that wait for no other. While it has a backlog, the open frame keeps growing. */
  handOver(): void {
    for (;;) {
      if (this.sealed.length === 0 && !this.producer.isBehind) this.seal();
      if (this.sealed.length === 0) return;
      const queued = this.sealed[0]!;
      if (queued.follows !== undefined) for (const earlier of queued.follows) if (!earlier.finished) return;
      queued.follows = undefined;
      this.sealed.shift();
      this.handedOver.push(queued);
      this.producer.add(queued.frame);
    }
  }

  seal(): void {
    if (this.open === undefined) return;
    const queued = this.open;
    const builder = queued.builder!;
    queued.builder = undefined;
    queued.frame.bytes = builder.finish(takeMemory(builder.size));
    keepSpare(builder);
    queued.frame.sealedAtMs = this.ports.now();
    this.sealed.push(queued);
    this.open = undefined;
  }

  private fits({ records, shard }: Append): boolean {
    if (this.open === undefined || !this.options.numbered || this.open.frame.shard !== shard) return false;
    const builder = this.open.builder!;
    let size = builder.size;
    for (const { data } of records) size += data.length;
    const maxBytes = Math.min(this.producer.frameBytes ?? Infinity, FRAME_BYTES);
    return size <= maxBytes && builder.records + records.length <= MAX_APPEND_RECORDS;
  }
}

function keepSpare(builder: FrameBuilder): void {
  if (builder.capacity > MAX_SPARE_BYTES) return;
  while (spareBytes + builder.capacity > MAX_SPARE_BYTES) takeSpare();
  spareBytes += builder.capacity;
  spareBuilders.push(builder);
}

function takeSpare(): FrameBuilder {
  const builder = spareBuilders.pop();
  spareBytes -= builder?.capacity ?? 0;
  return builder ?? new FrameBuilder();
}
