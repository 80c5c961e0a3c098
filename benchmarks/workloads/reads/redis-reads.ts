import type { Redis } from "ioredis";
import { expectEqual } from "../../harness/contest.ts";
import { payload } from "../payload.ts";
import { check } from "./reading.ts";

const PER_CALL = 1000;
/** Entry n has the id 1-n, so that a reader can ask for a range before it has the one before. */
const ADD = `for at = 2, #ARGV do redis.call("XADD", KEYS[1], "1-" .. (ARGV[1] + at - 2), "d", ARGV[at]) end`;

export async function fillStream(redis: Redis, stream: string, count: number): Promise<void> {
  for (let first = 0; first < count; first += PER_CALL) {
    await redis.eval(ADD, 1, stream, first, ...Array.from({ length: PER_CALL }, (_, at) => payload(first + at)));
  }
}

/** The next range is always on its way while one is decoded and checked. */
export async function scanStream(redis: Redis, stream: string, count: number, perCall: number): Promise<void> {
  const ask = (first: number): ReturnType<Redis["xrangeBuffer"]> =>
    redis.xrangeBuffer(stream, `1-${first}`, `1-${count - 1}`, "COUNT", perCall);
  let index = 0;
  let next = ask(0);
  for (let first = 0; first < count; first += perCall) {
    const asked = next;
    if (first + perCall < count) next = ask(first + perCall);
    for (const entry of await asked) check(entry[1][1], index++);
  }
  expectEqual("the number of entries read", index, count);
}

export async function readEntry(redis: Redis, stream: string, index: number): Promise<void> {
  check((await redis.xrangeBuffer(stream, `1-${index}`, "+", "COUNT", 1))[0]?.[1][1], index);
}
