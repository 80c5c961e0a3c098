import { expect, test } from "vitest";
import { range } from "../../../test/client/records.ts";
import { Clock } from "../../../test/verification/simulation/clock.ts";
import { MemoryDisk } from "../../../test/verification/simulation/memory-disk.ts";
import type { Process } from "../../../test/verification/simulation/process.ts";
import { WriteQueue } from "../../../test/verification/simulation/write-queue.ts";
import { Random } from "../../../testbed/random.ts";
import type { Disk } from "../ports.ts";

const NUMBERS = range(6);
const CRASH = "crash";

/** One run on the simulator's disk. The files may be much slower than the journal. */
function start(memory: MemoryDisk, random: Random, filesSyncMs = random.pick([1, 30])) {
  const clock = new Clock();
  const process = { run: (task) => task(), after: (delayMs, task) => clock.after(delayMs, task) } as Process;
  const queues = [new WriteQueue(clock, random, filesSyncMs), new WriteQueue(clock, random, 1)] as const;
  const crash = () => {
    for (const queue of queues) queue.crash();
    return memory.journal.tear(random);
  };
  return { clock, crash, disk: memory.open(process, ...queues) };
}

const nameOf = (value: Uint8Array | undefined) => value && Buffer.from(value).toString().trim();
/** The values of series 1, and then the note. */
const contentsOf = (disk: Disk) => [...NUMBERS.map((number) => nameOf(disk.get(1, number))), nameOf(disk.getNote("n"))];

/** Makes one random write, and returns what the contents then are. */
function write(disk: Disk, before: (string | undefined)[], name: string, random: Random) {
  const value = Buffer.from(name.padEnd(random.pick([10, 10, 1500, 1500, 1500, 9000])));
  const [number, kind] = [random.pick(NUMBERS), random.integer(0, 29)];
  if (kind === 0) disk.drop(1, number);
  else if (kind === 1) disk.removeJournal();
  else if (kind === 2) disk.roll();
  else if (kind < 7) disk.putNote("n", value);
  else disk.put(1, number, value);
  if (kind === 0) return before.map((each, at) => (at >= number && at < NUMBERS.length ? undefined : each));
  return kind < 3 ? before : before.with(kind < 7 ? NUMBERS.length : number, name);
}

test("after any crash, during a replay too, a disk holds a start of its writes, with all that were confirmed", async () => {
  let tears = 0;
  for (const seed of range(40)) {
    const random = new Random(seed);
    const memory = new MemoryDisk(random.pick([500, 2000]));
    let possible = [[...NUMBERS, "note"].map((): string | undefined => undefined)];
    for (const run of range(12)) {
      const { disk, clock, crash } = start(memory, random);
      const states = [contentsOf(disk)];
      expect(possible, `seed ${seed}, run ${run}`).toContainEqual(states[0]);
      let confirmed = 0;
      // A run with few writes ends while it replays.
      for (const nth of range(random.pick([0, 1, 40, 40]))) {
        clock.after(2 * nth, () => {
          const count = states.push(write(disk, states.at(-1)!, `${run}.${nth}`, random));
          disk.whenDurable(() => {
            confirmed = count - 1;
            expect(states.slice(confirmed), `seed ${seed}, run ${run}`).toContainEqual(contentsOf(disk));
          });
        });
      }
      // Some crashes come in the middle of a write, which they may tear.
      memory.journal.onWrite = () => random.chance(0.1) && clock.fail(CRASH);
      await clock.runFor(random.between(0, random.pick([2, 80, 80]))).catch((error) => expect(error).toBe(CRASH));
      tears += Number(crash());
      possible = states.slice(confirmed);
    }
  }
  expect(tears).toBeGreaterThan(3);
});

test("a replay brings back no value of a file that was unlinked", async () => {
  const [memory, random] = [new MemoryDisk(1e6), new Random(1)];
  const { disk, clock, crash } = start(memory, random);
  const steps = [0, 1].map((number) => () => disk.put(1, number, Buffer.from("gone")));
  steps.push(
    () => disk.roll(),
    () => disk.unlink(1),
    () => disk.put(1, 2, Buffer.from("kept")),
  );
  for (const step of steps) {
    step();
    await clock.runFor(1000);
  }
  expect(memory.journal.writes()).toHaveLength(2);
  crash();
  expect(contentsOf(start(memory, random).disk).slice(0, 3)).toEqual([undefined, undefined, "kept"]);
});

test("a ring that the files have not caught up with is not overwritten", async () => {
  const [memory, random] = [new MemoryDisk(500), new Random(1)];
  const { disk, clock } = start(memory, random, 1e6);
  disk.putNote("n", Buffer.from("makes the journal"));
  await clock.runFor(1e8);
  let confirmed = 0;
  for (const number of NUMBERS) {
    disk.put(1, number, Buffer.from("kept"));
    disk.whenDurable(() => confirmed++);
    await clock.runFor(20);
  }
  // The ring has four blocks. The next run begins without anything that the files were still writing.
  expect(confirmed).toBe(4);
  expect(contentsOf(start(memory, random).disk).slice(0, 5)).toEqual(["kept", "kept", "kept", "kept", undefined]);
});

test("a value that was written once is never listed as superseded, even in the middle of its flush", async () => {
  let midFlush = 0;
  for (const seed of range(20)) {
    const { disk, clock } = start(new MemoryDisk(2000), new Random(seed), 30);
    disk.putNote("n", Buffer.of(1));
    await clock.runFor(1000);
    for (const number of NUMBERS) disk.put(1, number, Buffer.alloc(100));
    await clock.runFor(1000);
    disk.flush();
    for (let isFlushed = false; !isFlushed; await clock.runFor(2)) {
      const listed = disk.files().flatMap((id) => disk.list(id, undefined, 5, Infinity));
      expect(listed.filter(({ isSuperseded }) => isSuperseded)).toEqual([]);
      isFlushed = listed.length === 5;
      if (listed.length > 0 && !isFlushed) midFlush++;
    }
  }
  expect(midFlush).toBeGreaterThan(0);
});
