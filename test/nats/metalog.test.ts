import { jetstreamManager, type StreamConfig } from "@nats-io/jetstream";
import { expect, test } from "vitest";
import { startNats } from "../../testbed/nats.ts";
import { startProxy } from "../../testbed/proxy.ts";
import { until } from "../../testbed/until.ts";
import { append, fill, join, joinThenLowerPayload, operator, read, readAll } from "./peer.ts";

const STREAM = "weftlog_metalog_0";
const numbers = (from: number, to: number) => Array.from({ length: to - from + 1 }, (_, nth) => `${from + nth}`);

test("100,000 entries are replayed in a few large reads, and no consumer is left", async () => {
  // The entries are loaded in bulk, which a sync for each would slow.
  const { urls } = await startNats({ syncAlways: false });
  const metalog = (await join(urls, { allowUnsafe: true })).metalog(0);
  const { streams } = await fill(urls, 100_000);
  expect((await read(metalog, 7))!.length).toBeGreaterThan(1000);
  expect((await readAll(metalog, 100_000)).join()).toBe(numbers(1, 100_000).join());
  await until("the consumers to go", async () => (await streams.info(STREAM)).state.consumer_count === 0);
});

test("a read at the tail is one request", async () => {
  const { urls } = await startNats();
  const metalog = (await join(urls)).metalog(0);
  await fill(urls, 3);
  const watcher = await operator(urls);
  const requests = watcher.subscribe("$JS.API.>", { callback: () => {} });
  await watcher.flush();
  expect(await read(metalog, 3)).toEqual(["3"]);
  await watcher.flush();
  expect(requests.getReceived()).toBe(1);
});

test.each([10, 200])("of %i entries, a purged or deleted one is never skipped", async (count) => {
  const { urls } = await startNats();
  const { streams } = await jetstreamManager(await operator(urls));
  await streams.add({ name: STREAM, subjects: ["weftlog.metalog.0"] });
  await fill(urls, count);
  await streams.purge(STREAM, { seq: 3 });
  await streams.deleteMessage(STREAM, 6);
  const { metalog, said } = await join(urls);
  expect(await read(metalog(0), 3)).toEqual(["3", "4", "5"]);
  expect(await read(metalog(0), 7)).toEqual(numbers(7, count));
  for (const from of [1, 2]) expect(await new Promise((done) => metalog(0).read(from, done))).toEqual({ first: 3 });
  expect(await read(metalog(0), 6)).toBeUndefined();
  expect(said()).toContain("entry 6 is missing");
  await streams.purge(STREAM);
  expect(await read(metalog(0), 1)).toBeUndefined();
});

test.each([
  ["a new stream", undefined],
  ["a stream of an earlier release", { name: STREAM, subjects: ["weftlog.metalog.0"] }],
])("the followers of %s get each entry that won its position, and no other", async (_, config) => {
  const { urls } = await startNats();
  if (config) await (await jetstreamManager(await operator(urls))).streams.add(config);
  const [writer, follower] = [(await join(urls)).metalog(0), (await join(urls)).metalog(0)];
  const heard: string[] = [];
  follower.follow!((position, entry) => heard.push(`${position} ${Buffer.from(entry).toString()}`));
  // On the same connection, so the server has the subscription by its end.
  await read(follower, 1);
  await append(writer, 0, "first");
  expect(await append(writer, 0, "rival")).toBe("conflict");
  await append(writer, 1, "second");
  await until("two entries", () => heard.length >= 2);
  expect(heard).toEqual(["1 first", "2 second"]);
});

test("a first append waits for a route to the stream, though not for ever", async () => {
  const { urls } = await startNats();
  const metalog = (await join(urls)).metalog(0);
  const { streams } = await jetstreamManager(await operator(urls));
  await streams.update(STREAM, { subjects: ["elsewhere"] });
  expect(await append(metalog, 0, "lost")).toBe("unknown");
  const outcome = append(metalog, 0, "first");
  // On the same connection, so the append has been tried by its end.
  await read(metalog, 1);
  await streams.update(STREAM, { subjects: ["weftlog.metalog.0"] });
  expect(await outcome).toBe("appended");
  expect(await read(metalog, 1)).toEqual(["first"]);
});

test("a deleted stream comes back empty, so that readers see it has shrunk", async () => {
  const { urls } = await startNats();
  const metalog = (await join(urls)).metalog(0);
  await (await fill(urls, 3)).streams.delete(STREAM);
  expect(await until("a read that works", () => read(metalog, 3))).toEqual([]);
  expect(await append(metalog, 3, "next")).toBe("conflict");
});

test("every call is answered while NATS is silent or dead, and entries outlive it", async () => {
  const nats = await startNats();
  const proxy = await startProxy(nats.urls[0]!);
  const { metalog, faults } = await join([`127.0.0.1:${proxy.port}`], { monitors: nats.monitors });
  expect(await append(metalog(0), 0, "kept")).toBe("appended");
  const calls = () => Promise.all([0, 1].flatMap((log) => [append(metalog(log), 5, "x"), read(metalog(log), 1)]));
  proxy.stall();
  expect(await calls()).toEqual(["unknown", undefined, "unknown", undefined]);
  await nats.kill(0);
  proxy.cut();
  proxy.resume();
  expect(await calls()).toEqual(["unknown", undefined, "unknown", undefined]);
  await nats.restart(0);
  expect(await until("the first log", () => read(metalog(0), 1))).toEqual(["kept"]);
  expect(await until("the second log", () => read(metalog(1), 1))).toEqual([]);
  expect(faults).toEqual([]);
});

test("an existing stream that could lose entries is refused", async () => {
  const { urls } = await startNats();
  const { streams } = await jetstreamManager(await operator(urls));
  const cases: [Partial<StreamConfig>, string][] = [
    [{ storage: "memory" }, "not stored in files"],
    [{ max_msgs: 10 }, "max_msgs limit"],
    [{ max_bytes: 1e6 }, "max_bytes limit"],
    [{ max_age: 1e12 }, "max_age limit"],
    [{ max_msgs_per_subject: 1 }, "max_msgs_per_subject limit"],
    [{ retention: "interest" }, "retention is interest"],
    [{ subjects: ["weftlog.metalog.0", "other"] }, "subject is not weftlog.metalog.0 alone"],
  ];
  for (const [config, reason] of cases) {
    await streams.add({ subjects: ["weftlog.metalog.0"], ...config, name: STREAM });
    await expect(join(urls, { allowUnsafe: true })).rejects.toThrow(reason);
    await streams.delete(STREAM);
  }
  await streams.add({ name: "weftlog_metalog_1", subjects: ["weftlog.metalog.1"], max_msgs: 1 });
  const { metalog, faults } = await join(urls);
  expect(await append(metalog(1), 0, "first")).toBe("unknown");
  expect(faults.map(String)).toEqual([expect.stringContaining("weftlog_metalog_1 cannot hold a metalog")]);
  await expect(join(urls, { replicas: 3 })).rejects.toThrow("has 1 of 3 replicas");
});

test("a small max_payload is refused at the start. Lowered later, it is reported and ends nothing", async () => {
  const { nats, metalog, faults, said } = await joinThenLowerPayload(4096);
  const problem = /max_payload of 4096 bytes, and the metalog needs 1048576/;
  await expect(join(nats.urls, { allowUnsafe: true })).rejects.toThrow(problem);
  expect(said()).toMatch(problem);
  expect(await append(metalog(0), 0, "x".repeat(5000))).toBe("unknown");
  expect(metalog(0).trouble()).toMatch(problem);
  expect(await append(metalog(0), 0, "x".repeat(metalog(0).maxEntryBytes()))).toBe("appended");
  expect([metalog(0).trouble(), faults]).toEqual([undefined, []]);
});
