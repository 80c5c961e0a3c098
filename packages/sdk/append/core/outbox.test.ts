import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { ModelWorld } from "../../../../test/client/model-world.ts";
import { MAX_APPEND_RECORDS, PRODUCER_IDLE_MS, PRODUCER_WINDOW } from "../../../wire/limits.ts";
import { FRAME_BYTES } from "./frame-packer.ts";
import { RENEW_AFTER_MS } from "./producer.ts";

const SHARDS = ["a", "b", "c"];

/** A world whose producer has had number 0 judged. */
function warm() {
  const world = new ModelWorld();
  world.append("first");
  world.run();
  return world;
}

function inOwnFrames(world: ModelWorld, ...values: string[]) {
  for (const value of values) {
    world.append(value);
    world.pump();
  }
}

function placed(by?: "key" | "tag") {
  const world = new ModelWorld();
  world.fixed = false;
  world.placements.set("book", { shards: SHARDS, by });
  return world;
}

describe("frames", () => {
  test("calls between two pumps share a frame, and each is told its own seqs", () => {
    const world = warm();
    for (const value of ["a", "b", "c"]) world.append(value);
    world.pump();
    expect(world.tries.map((each) => each.values)).toEqual([["a", "b", "c"]]);
    world.run();
    expect(["a", "b", "c"].map((value) => world.results.get(value))).toEqual([2, 3, 4]);
  });

  test("on a congested connection, appends gather in one frame until the frame before it is answered", () => {
    const world = warm();
    world.isCongested = true;
    inOwnFrames(world, "a", "b", "c");
    expect(world.tries.map((each) => each.values)).toEqual([["a"]]);
    world.run();
    expect(world.log).toEqual(["first", "a", "b", "c"]);
  });

  test("a frame says how many before it still lack their verdicts", () => {
    const world = warm();
    inOwnFrames(world, "a", "b", "c");
    expect(world.tries.map(({ request }) => request.producer?.unanswered)).toEqual([0, 1, 2]);
  });

  test("a frame stays near its size and within the limit of records, and several are in flight", () => {
    const world = warm();
    for (let n = 0; n < 1000; n++) world.append(`${n}`.padEnd(1000, "."));
    for (let n = 0; n < 2 * MAX_APPEND_RECORDS; n++) world.append(`${n}`);
    world.pump();
    expect(world.tries.length).toBeGreaterThanOrEqual(5);
    for (const { request, values } of world.tries) {
      expect(request.frame.length).toBeLessThan(FRAME_BYTES + 100);
      expect(values.length).toBeLessThanOrEqual(MAX_APPEND_RECORDS);
    }
  });

  test("a bad append spoils nothing of the frame that it would have joined", () => {
    const world = warm();
    world.append("a");
    expect(() => world.append("bad", { key: "" })).toThrow("key must not be empty");
    world.append("b");
    world.run();
    expect(world.log).toEqual(["first", "a", "b"]);
  });
});

describe("numbers", () => {
  test("none is sent a window or more past the oldest unanswered", () => {
    const world = warm();
    inOwnFrames(world, ...Array.from({ length: 50 }, (_, n) => `${n}`));
    expect(world.tries).toHaveLength(PRODUCER_WINDOW);
    const oldest = world.tries.shift()!;
    const verdict = world.judge(oldest);
    world.run();
    expect(world.log).toHaveLength(1 + PRODUCER_WINDOW);
    oldest.reply(verdict);
    world.run();
    expect(world.log).toHaveLength(51);
  });

  test("a frame whose reply was lost gets its first verdict", () => {
    const world = warm();
    inOwnFrames(world, "a");
    world.judge(world.tries[0]!);
    world.reject("outcome_unknown");
    world.append("b");
    world.run();
    expect(world.log).toEqual(["first", "a", "b"]);
    expect(world.results.get("a")).toBe(2);
  });

  test("`forgotten` behind an unanswered number is like `early`, even if it arrives late", () => {
    const world = new ModelWorld();
    inOwnFrames(world, "a", "b");
    const second = world.tries.pop()!;
    const forgotten = world.judge(second);
    expect(forgotten).toMatchObject({ outcome: "forgotten" });
    world.run();
    second.reply(forgotten);
    world.run();
    expect(world.log).toEqual(["a", "b"]);
    expect(world.producers.size).toBe(1);
  });

  test.each([
    [true, 2],
    [false, "unavailable"],
  ])("a number is given up by a no-op, whose verdict is believed (written: %s)", (written, result) => {
    const world = warm();
    inOwnFrames(world, "a");
    const lost = world.tries[0]!;
    if (written) world.judge(lost);
    world.failFor(world.retryMs, "outcome_unknown");
    expect(world.tries).toMatchObject([{ values: [], request: { producer: lost.request.producer } }]);
    world.run();
    world.judge(lost);
    expect(world.results.get("a")).toBe(result);
    expect(world.log.includes("a")).toBe(written);
  });

  test("after a long pause there is a new id, and what may have been written does not move to it", () => {
    const world = new ModelWorld(Infinity);
    inOwnFrames(world, "a", "b");
    world.judge(world.tries[0]!);
    world.reject("outcome_unknown");
    world.reject("unavailable");
    world.time += PRODUCER_IDLE_MS;
    world.producers.clear();
    world.run();
    expect(world.results.get("a")).toBe("outcome_unknown");
    expect(world.log).toEqual(["a", "b"]);
  });

  test("an idle producer takes a new id before the index could forget the old", () => {
    const world = warm();
    world.time += RENEW_AFTER_MS + 1;
    inOwnFrames(world, "a");
    expect(world.tries[0]!.request.producer!.number).toBe(0);
  });
});

describe("failures", () => {
  test("retries back off, go on for the whole time, and end in `unavailable` if no try can have been written", () => {
    const world = warm();
    inOwnFrames(world, "a");
    const tries = world.failFor(world.retryMs, "unavailable");
    expect(tries).toBeLessThan(50);
    expect(world.results.get("a")).toBe("unavailable");
    expect(world.toldAt.get("a")).toBeGreaterThanOrEqual(world.retryMs);
    world.append("b");
    world.run();
    expect(world.log).toEqual(["first", "b"]);
  });

  test("in an outage, only what had left is `outcome_unknown`, and waiting appends fail together", () => {
    const world = warm();
    inOwnFrames(world, "left");
    world.disconnect();
    world.append("stayed");
    for (const value of ["k1", "k2", "k3"]) world.append(value, { idempotencyKey: value });
    world.run();
    expect(Object.fromEntries(world.results)).toMatchObject({
      left: "outcome_unknown",
      stayed: "unavailable",
      k3: "unavailable",
    });
    expect(world.time).toBeLessThan(world.retryMs + 5000);
    expect(world.waitingBytes).toBe(0);
  });

  test("time spent waiting in line does not count against retries", () => {
    const world = warm();
    inOwnFrames(world, "a");
    world.time += 10 * world.retryMs;
    world.reject("unavailable");
    world.run();
    expect(world.results.get("a")).toBe(2);
  });

  test.each(["unauthenticated", "forbidden", "not_found"] as const)("%s does not wedge the producer", (code) => {
    const world = warm();
    world.refusal = code;
    for (let n = 0; n < 3 * PRODUCER_WINDOW; n++) {
      world.append(`${n}`);
      if (n % 40 === 0) world.run();
      else world.pump();
    }
    world.run();
    expect(new Set(world.results.values())).toEqual(new Set([1, code]));
    world.refusal = undefined;
    world.append("a");
    world.run();
    expect(world.log).toEqual(["first", "a"]);
  });

  test("a refusal of a retry does not deny that the first try may have been written", () => {
    const world = warm();
    inOwnFrames(world, "a");
    world.reject("outcome_unknown");
    world.refusal = "unauthenticated";
    world.run();
    expect(world.results.get("a")).toBe("outcome_unknown");
  });

  test("appends go on in order when the index has lost the producer", () => {
    const world = warm();
    world.producers.clear();
    inOwnFrames(world, "a", "b", "c");
    world.run();
    expect(world.log).toEqual(["first", "a", "b", "c"]);
  });
});

describe("placement and order", () => {
  test("an append with a key goes alone and unnumbered, between its neighbours", () => {
    const world = warm();
    world.append("a");
    world.append("b", { idempotencyKey: "k" });
    world.append("c");
    for (const value of ["a", "b", "c"]) {
      world.pump();
      expect(world.tries.map((each) => each.values)).toEqual([[value]]);
      expect(world.tries[0]!.request.producer === undefined).toBe(value === "b");
      world.answer();
    }
  });

  test("a book placed by key has a producer a shard, which do not wait for each other", () => {
    const world = placed("key");
    for (let n = 0; n < 60; n++) world.append(`${n}`, { key: `key${n % 20}` });
    world.pump();
    expect(new Set(world.tries.map(({ request }) => request.target))).toEqual(new Set(SHARDS));
    world.run();
    expect(world.producers.size).toBe(SHARDS.length);
  });

  test("an append that names another shard waits for the book's earlier ones, and for no other book", () => {
    const world = warm();
    world.append("a", { shard: "a" });
    world.append("b", { shard: "b" });
    world.append("other", { shard: "c", book: "other" });
    world.pump();
    expect(world.tries.map((each) => each.values)).toEqual([["a"], ["other"]]);
  });

  test("placements are asked in one call, and again only when missing, forgotten or out of date", () => {
    const world = placed();
    world.placements.set("other", "anywhere");
    const round = (name: string) => {
      world.asked = [];
      for (const book of ["book", "other"]) world.append(`${name} ${book}`, { book });
      world.run();
      return world.asked;
    };
    expect(round("first")).toEqual([["book", "other"]]);
    expect(round("cached")).toEqual([]);
    world.outbox.forgetPlacement("other");
    expect(round("forgotten")).toEqual([["other"]]);
    world.version++;
    world.placements.delete("other");
    round("hears the version");
    expect(round("out of date")).toEqual([["book", "other"]]);
    expect(round("missing")).toEqual([["other"]]);
  });

  test("a fixed log is asked once", () => {
    const world = warm();
    world.version++;
    world.outbox.forgetPlacement("book");
    for (const book of ["book", "x", "y"]) {
      world.append(book, { book });
      world.run();
    }
    expect(world.asked).toHaveLength(1);
  });

  test("order holds when the placement changes under unanswered appends", () => {
    const world = placed();
    inOwnFrames(world, "old");
    world.placements.set("book", { shards: ["x", "y"], by: "key" });
    world.outbox.forgetPlacement("book");
    for (let n = 0; n < 10; n++) world.append(`${n}`, { key: `${n}` });
    world.pump();
    expect(world.tries.map((each) => each.values)).toEqual([["old"]]);
  });
});

const step = fc.oneof(
  {
    weight: 4,
    arbitrary: fc.record({
      kind: fc.constant("append"),
      book: fc.constantFrom("book", "plain", "missing"),
      key: fc.constantFrom("k1", "k2", "k3"),
      way: fc.constantFrom("plain", "plain", "plain", "plain", "keyed", "a", "b"),
    }),
  },
  {
    weight: 5,
    arbitrary: fc.record({
      kind: fc.constantFrom("answer", "answer", "answer", "late", "loseReply", "loseRequest", "unavailable", "refuse"),
      pick: fc.nat(7),
    }),
  },
  { weight: 2, arbitrary: fc.record({ kind: fc.constantFrom("wait", "wait", "waitLong", "toggle", "zombie") }) },
);

test("whatever is lost, late or refused: at most once, in call order, and every answer is true", () => {
  fc.assert(
    fc.property(fc.array(step, { maxLength: 150, size: "max" }), (steps) => {
      const world = placed("key");
      world.placements.set("plain", "anywhere");
      const streams = new Map<string, string>();
      const zombies: ModelWorld["tries"] = [];
      const late: (() => void)[] = [];
      for (const [index, each] of steps.entries()) {
        if ("book" in each) {
          const { book, key, way } = each;
          const shard = way.length === 1 ? way : undefined;
          world.append(`${index}`, { book, key, shard, idempotencyKey: way === "keyed" ? `${index}` : undefined });
          streams.set(`${index}`, book === "book" ? key : book);
          if (index % 2 === 0) continue;
        } else if ("pick" in each) {
          const [chosen] = world.tries.splice(each.pick % world.tries.length, 1);
          if (chosen === undefined) continue;
          const answer = ["answer", "late", "loseReply"].includes(each.kind) ? world.judge(chosen) : undefined;
          if (each.kind === "loseRequest") zombies.push(chosen);
          if (each.kind === "answer") chosen.reply(answer!);
          else if (each.kind === "late") late.push(() => chosen.reply(answer!));
          else if (each.kind === "refuse") chosen.reply({ code: "forbidden", message: "no" });
          else chosen.reply({ code: each.kind === "unavailable" ? "unavailable" : "outcome_unknown", message: "lost" });
        } else if (each.kind === "toggle") {
          if (world.connected) world.disconnect();
          else world.connected = true;
        } else if (each.kind === "zombie") {
          if (zombies.length > 0) world.judge(zombies.shift()!);
          late.shift()?.();
        } else world.time += each.kind === "wait" ? 1000 : world.retryMs;
        world.pump();
      }
      world.connected = true;
      for (const reply of late) reply();
      world.run();
      for (const zombie of zombies) world.judge(zombie);

      expect(world.results.size).toBe(streams.size);
      expect(world.waitingBytes).toBe(0);
      expect(new Set(world.log).size).toBe(world.log.length);
      const lastSeq = new Map<string, number>();
      for (const [value, stream] of streams) {
        const result = world.results.get(value);
        if (typeof result !== "number") {
          if (result !== "outcome_unknown") expect(world.log).not.toContain(value);
          continue;
        }
        expect(world.seqs.get(value)).toBe(result);
        expect(result).toBeGreaterThan(lastSeq.get(stream) ?? 0);
        lastSeq.set(stream, result);
      }
    }),
    { seed: 20_200_225, numRuns: 600 },
  );
});
