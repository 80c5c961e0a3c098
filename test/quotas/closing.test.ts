import { expect, test } from "vitest";
import { connect } from "../../packages/sdk/index.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { dataOf, range } from "../client/records.ts";
import { clientOf, makeBook } from "../forgetting/disk.ts";

const PADDING = "x".repeat(100_000);

test.each([0, 300])(
  "close() with a retryMs of %i refuses what a quota holds, and finishes other tenants' appends",
  async (retryMs) => {
    const server = await startServer();
    const admin = await clientOf(server);
    const books = [await makeBook(admin, "held", "b"), await makeBook(admin, "free", "b")];
    await admin.tenant("held").update({ quota: { appendBytesPerSecond: 1 } });
    const client = await connect({ url: server.url, token: server.token, retryMs });
    const appendAll = (tenant) =>
      range(100).map((n) =>
        client
          .tenant(tenant)
          .book("b")
          .append({ data: [n, PADDING] }, n % 40 === 39 ? { idempotencyKey: `${n}` } : {})
          .then(
            () => "written",
            (error) => `${error.code}: ${error.message}`,
          ),
      );
    const held = appendAll("held");
    await until("frames to be held", async () => (await admin.tenant("held").usage()).waitingBytes > 0);
    const free = appendAll("free");
    const startMs = performance.now();
    await client.close();
    // Timers may fire a moment early by this clock.
    expect(performance.now() - startMs).toBeGreaterThan(retryMs - 50);

    for (const outcome of await Promise.all(held)) expect(outcome).toMatch(/^unavailable: .*not written.*quota/);
    expect(await Promise.all(free)).toEqual(range(100).map(() => "written"));
    await admin.tenant("held").update({ quota: null });
    await books[0].append({ data: ["after"] });
    const stored = await Promise.all(books.map(async (book) => (await dataOf(book.read())).map(([n]) => n)));
    expect(stored).toEqual([["after"], range(100)]);
  },
);
