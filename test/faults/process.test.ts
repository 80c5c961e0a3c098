import { expect, test } from "vitest";
import { runCli } from "../../testbed/cli.ts";
import { until } from "../../testbed/until.ts";
import { startLoad } from "./load.ts";
import { BOOK, call, listen, openBook, post, readAll, request, startWithBook, subscribe } from "./orders.ts";

test("a second server on the same directory is refused, and the first goes on", async () => {
  const server = await startWithBook();
  await post(server, "before");

  const second = await runCli(["serve", "--data", server.data, "--port", "0"]);

  expect(second.code).toBe(1);
  expect(second.stderr).toContain(server.data);
  expect(second.stderr).toMatch(/in use|locked|another/);
  await post(server, "after");
  const read = await runCli(["read", "--tenant", "acme", "--book", "orders", "--data-only"], {
    env: { WEFTLOG_DATA: server.data },
  });
  expect(read.stdout).toBe('"before"\n"after"\n');
});

test("SIGTERM stops a server cleanly under load, with streams and a long poll open", async () => {
  const server = await startWithBook();
  const seen = subscribe(await openBook(server));
  const events = await listen(server);
  const longPoll = request(server, "GET", `${BOOK}/records?tag=never&wait=300`);
  const load = await startLoad(server);
  await load.progress();

  expect(await server.stop()).toEqual({ code: 0, signal: null });

  expect(await events.ended).toBe("finished");
  expect([200, 503]).toContain((await longPoll).status);
  expect(server.output()).not.toMatch(/"level":[56]0/);
  await server.restart();
  await load.progress();
  const stored = await load.finishAndVerify();
  await until("the subscriber to catch up", () => seen.error ?? seen.records.at(-1)?.seq === stored.at(-1).seq);
  expect(seen).toEqual({ records: stored, error: undefined });
  expect(events.records).toEqual(stored.slice(0, events.records.length));
});

test("the most verbose log holds no token and no data", async () => {
  const server = await startWithBook({ args: ["--log-level", "trace"] });
  const { token } = await call(server, "POST", "/v1/tenants/acme/tokens", { scopes: ["read"] });
  const wrong = { url: server.url, token: "private-wrong-token" };
  const record = { data: "private-data", key: "private-key", headers: { note: "private-header" } };

  await call(server, "POST", `${BOOK}/records`, { records: [record] });
  await (await openBook(server)).append(record);
  await (await openBook({ url: server.url, token })).readNext({});
  await expect(openBook(wrong).then((book) => book.tail())).rejects.toMatchObject({ code: "unauthenticated" });
  const headers = { authorization: `Bearer ${server.token}`, "content-type": "application/json" };
  const replies = [
    await fetch(`${server.url}${BOOK}/records?access_token=${token}`),
    await fetch(`${server.url}${BOOK}/records?access_token=${server.token}`),
    await fetch(`${server.url}/nowhere?access_token=${token}`),
    await fetch(`${server.url}${BOOK}/records`, { method: "POST", headers, body: '{"records":[{"data":private-data' }),
    await request(wrong, "GET", BOOK),
    await request({ url: server.url, token }, "POST", `${BOOK}/records`, { records: [record] }),
  ];
  expect(replies.map(({ status }) => status < 400)).toEqual([true, false, false, false, false, false]);
  expect(await readAll(server)).toHaveLength(2);
  await server.restart();
  await server.stop();

  expect(server.output()).toContain('"msg"');
  for (const secret of [server.token, token, "private-"]) expect(server.output()).not.toContain(secret);
});
