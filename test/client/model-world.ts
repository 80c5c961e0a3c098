import assert from "node:assert/strict";
import { Outbox } from "../../packages/sdk/append/core/outbox.ts";
import { textOf } from "../../packages/wire/bytes.ts";
import type { Placements } from "../../packages/wire/calls.ts";
import type { ErrorCode, Problem } from "../../packages/wire/errors.ts";
import { openFrame } from "../../packages/wire/frame.ts";
import { PRODUCER_WINDOW } from "../../packages/wire/limits.ts";
import { RecordView } from "../../packages/wire/record.ts";
import type { AppendRequest, Outcome, Verdict } from "../../packages/wire/requests.ts";

interface Try {
  request: AppendRequest;
  /** The data of its records; none for a no-op. */
  values: string[];
  reply: (answer: Verdict | Problem) => void;
}

/** An outbox, a clock that stands still, and a gateway that judges a try only when the test says so. */
export class ModelWorld {
  readonly outbox: Outbox;
  readonly retryMs: number;
  time = 0;
  connected = true;
  /** Rejects every try. */
  refusal: ErrorCode | undefined;
  fixed = true;
  isCongested = false;
  version = 1;
  readonly placements = new Map<string, Placements["placements"][number]>();
  asked: string[][] = [];
  readonly tries: Try[] = [];
  /** The kept verdicts of each producer, by number. */
  readonly producers = new Map<string, Verdict[]>();
  readonly seqs = new Map<string, number>();
  readonly log: string[] = [];
  /** What each append's caller was told: its seq, or an error's code. */
  readonly results = new Map<string, number | ErrorCode>();
  readonly toldAt = new Map<string, number>();
  waitingBytes = 0;
  private position = 0;
  private ids = 0;
  private wasRefusedASend = false;
  private readonly questions: (() => void)[] = [];
  private readonly carried = new Map<string, string[]>();

  constructor(retryMs = 30_000) {
    this.retryMs = retryMs;
    this.outbox = new Outbox("tenant", retryMs, {
      now: () => this.time,
      randomBytes: (count) => new Uint8Array(new Uint32Array([++this.ids, 0, 0, 0]).buffer, 0, count),
      addWaitingBytes: (change) => void (this.waitingBytes += change),
      send: (request, reply) => this.send(request, reply),
      isCongested: () => this.isCongested,
      askPlacements: (books, reply) => {
        this.asked.push(books);
        const placements = books.map((book) => this.placements.get(book) ?? "missing");
        this.questions.push(() => reply({ version: this.version, fixed: this.fixed, placements }));
      },
    });
  }

  append(value: string, options: { book?: string; key?: string; shard?: string; idempotencyKey?: string } = {}) {
    const { book = "book", key, shard, idempotencyKey } = options;
    const tell = (result: number | ErrorCode) => {
      assert(!this.results.has(value), "a caller is told once");
      this.results.set(value, result);
      this.toldAt.set(value, this.time);
    };
    this.outbox.append(
      { records: [{ book, key, data: value }], unless: undefined, shard, idempotencyKey },
      { records: 1, resolve: ({ first }) => tell(first), reject: ({ code }) => tell(code) },
    );
  }

  /** Does what a driver would, until the outbox waits for an answer or for the time that this returns. */
  pump(): number {
    for (;;) {
      this.wasRefusedASend = false;
      const wakeAt = this.outbox.pump();
      if (this.wasRefusedASend) this.outbox.unreachable({ code: "unavailable", message: "down" });
      else if (this.questions.length > 0) this.questions.shift()!();
      else return wakeAt;
    }
  }

  /** Answers every try and lets time pass, until nothing is left to do. */
  run() {
    for (let steps = 0; steps < 10_000; steps++) {
      const wakeAt = this.pump();
      if (this.tries.length > 0) this.answer();
      else if (wakeAt < Infinity) this.time = wakeAt;
      else return;
    }
    assert.fail("the outbox never comes to rest");
  }

  answer() {
    const oldest = this.tries.shift()!;
    oldest.reply(this.judge(oldest));
  }

  reject(code: ErrorCode) {
    this.tries.shift()!.reply({ code, message: code });
  }

  /** Rejects tries until one has failed that long after the first, and counts them. */
  failFor(ms: number, code: ErrorCode): number {
    const end = this.time + ms;
    for (let count = 1; ; count++) {
      const isLast = this.time >= end;
      this.reject(code);
      const wakeAt = this.pump();
      if (wakeAt < Infinity) this.time = wakeAt;
      this.pump();
      if (isLast) return count;
    }
  }

  disconnect() {
    this.connected = false;
    while (this.tries.length > 0) this.reject("outcome_unknown");
  }

  judge({ request, values }: Try): Verdict | Problem {
    if (this.refusal !== undefined) return { code: this.refusal, message: this.refusal };
    const id = request.producer?.id.join() ?? `key ${request.idempotencyKey}`;
    const number = request.producer?.number ?? 0;
    const kept = this.producers.get(id) ?? [];
    if (number > kept.length) return this.verdict(kept.length === 0 ? "forgotten" : "early");
    if (number < kept.length - PRODUCER_WINDOW) return this.verdict("forgotten");
    if (number === kept.length) {
      this.producers.set(id, [...kept, this.verdict(values.length === 0 ? "given_up" : "judged")]);
      for (const value of values) this.seqs.set(value, ++this.position);
      this.log.push(...values);
    }
    return this.producers.get(id)![number]!;
  }

  private verdict(outcome: Outcome): Verdict {
    const { position, time, version } = this;
    return { outcome, first: position + 1, time, refusals: new Uint8Array(0), position, placementVersion: version };
  }

  private send(request: AppendRequest, reply: Try["reply"]): boolean {
    this.wasRefusedASend ||= !this.connected;
    if (!this.connected) return false;
    const values = valuesOf(request.frame);
    if (request.producer !== undefined) {
      const slot = `${request.producer.id.join()} ${request.producer.number}`;
      if (values.length > 0) assert.deepEqual(values, this.carried.get(slot) ?? values, "a number carries one frame");
      this.carried.set(slot, values);
    }
    this.tries.push({ request, values, reply });
    return true;
  }
}

function valuesOf(frame: Uint8Array): string[] {
  const { body, records } = openFrame(frame);
  const view = new RecordView();
  return Array.from({ length: records }, () => {
    view.open(frame, body.skip(body.varint()), body.at);
    return textOf(view.data());
  });
}
