import { jetstreamManager } from "@nats-io/jetstream";
import { beforeAll, describe, expect, test } from "vitest";
import { MAX_ENTRY_BYTES } from "../../packages/log/entry.ts";
import { type Nats, startNats } from "../../testbed/nats.ts";
import { until } from "../../testbed/until.ts";
import { append, fill, join, listener, natsConformance, operator, read, readAll } from "../nats/peer.ts";

test("while NATS is still forming, rivals wait for three replicas", async () => {
  const nats = await startNats({ servers: 3, down: [2] });
  const { logger, said } = listener();
  const joining = Promise.all(nats.urls.slice(0, 2).map((url) => join([url], { logger })));
  await until("a warning", () => said().includes("waiting for JetStream"));
  await nats.restart(2);
  await joining;
  const { streams } = await jetstreamManager(await operator(nats.urls));
  expect((await streams.info("weftlog_metalog_0")).config).toMatchObject({ num_replicas: 3, storage: "file" });
  await join(nats.urls, { prefix: "small", replicas: 2 });
  await expect(join(nats.urls, { prefix: "small" })).rejects.toThrow("has 2 of 3 replicas");
});

describe("on three servers", () => {
  let nats: Nats;
  beforeAll(async () => {
    nats = await startNats({ servers: 3 });
  });
  natsConformance(() => nats);

  test("every server's sync must be verified", async () => {
    const monitors = [nats.monitors[1], nats.monitors[2], nats.monitors[2]];
    await expect(join([nats.urls[0]], { monitors })).rejects.toThrow("Of 3 servers, only these reported: n1, n2.");
  });

  test("the largest entry is written and read through any server", async () => {
    const metalogs = await Promise.all(
      nats.urls.map(async (url) => (await join([url], { prefix: "large" })).metalog(0)),
    );
    const entry = "x".repeat(MAX_ENTRY_BYTES);
    await until("the append", async () => (await append(metalogs[0], 0, entry)) !== "unknown");
    for (const metalog of metalogs) expect((await readAll(metalog, 1))[0] === entry).toBe(true);
  });
});

test("full storage stays the reason for failed appends, though the servers then stop answering", async () => {
  const metalog = (await join((await startNats({ servers: 3, storeLimit: "1MB" })).urls)).metalog(0);
  const entry = "x".repeat(200_000);
  let length = 0;
  await until("the storage to fill", async () => {
    if ((await append(metalog, length, entry)) !== "unknown") length++;
    return metalog.trouble()?.includes("storage is full");
  });
  for (let tries = 0; tries < 2; tries++) expect(await append(metalog, length, entry)).toBe("unknown");
  expect(metalog.trouble()).toContain("storage is full");
});

test("rival writers never share a position, through a kill of the JetStream leader", async () => {
  const nats = await startNats({ servers: 3 });
  const prefix = "rivals";
  const metalogs = await Promise.all(nats.urls.map(async (url) => (await join([url], { prefix })).metalog(0)));
  await fill(nats.urls, 200, prefix);
  const tries: { position: number; text: string; outcome: string }[] = [];
  const wins = () => tries.filter(({ outcome }) => outcome === "appended").length;
  let isOver = false;
  const writers = metalogs.map(async (metalog, who) => {
    let length = 200;
    for (let nth = 0; !isOver; nth++) {
      const text = `${who}.${nth}`;
      const outcome = await append(metalog, length, text);
      tries.push({ position: length + 1, text, outcome });
      length += outcome === "appended" ? 1 : ((await read(metalog, length + 1))?.length ?? 0);
    }
    return length;
  });
  try {
    await until("some entries", () => wins() > 50);
    await nats.kill(await nats.leaderOf(0, prefix));
    const before = wins();
    await until("entries under a new leader", () => wins() > before + 50);
  } finally {
    isOver = true;
  }
  const length = Math.max(...(await Promise.all(writers)));
  // The dead server cannot be verified, and must not keep a process from starting.
  const entries = await readAll((await join(nats.urls, { prefix })).metalog(0), length);
  for (const { position, text, outcome } of tries) {
    if (outcome === "appended") expect(entries[position - 1]).toBe(text);
    else if (outcome === "conflict") expect(entries).not.toContain(text);
    else expect([-1, position - 1]).toContain(entries.indexOf(text));
  }
});
