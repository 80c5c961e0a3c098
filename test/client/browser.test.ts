import { runInNewContext } from "node:vm";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { WebSocket } from "ws";
import { ROOT } from "../../testbed/checkout.ts";
import { startServer } from "../../testbed/server.ts";
import { ENTRIES } from "../support/entries.ts";

test("a bundle for browsers works with a browser's globals alone", async () => {
  const portable = ENTRIES.filter(({ name }) => name !== "weftlog/embedded");
  const { outputFiles } = await build({
    stdin: { contents: portable.map(({ name }) => `export * from "${name}";`).join("\n"), resolveDir: ROOT },
    bundle: true,
    platform: "browser",
    globalName: "weftlog",
    write: false,
  });
  const { url, token } = await startServer();
  const page = `(async () => {
    const client = await weftlog.connect({ url, token });
    const book = client.tenant("acme").book("notes");
    await client.tenant("acme").create();
    await book.create();
    await book.append({ data: "hello" });
    const first = (source) => new Promise((next, error) => source.subscribe({ next, error }));
    await first(weftlog.processor(book, "loud").run(({ data }, step) => step.emit({ book: "loud", data: data + "!" })));
    const loud = await first(weftlog.consumerGroup(client.tenant("acme").book("loud"), "g").consume(({ data }) => data));
    for await (const { data } of book.read({ follow: true })) return client.close().then(() => data + " " + loud);
  })()`;
  const timers = { setTimeout, clearTimeout, setInterval, clearInterval, queueMicrotask, performance };
  const web = { WebSocket, URL, TextEncoder, TextDecoder, AbortController, AbortSignal, MessageChannel, crypto };
  expect(await runInNewContext(outputFiles[0]!.text + page, { ...timers, ...web, url, token })).toBe("hello hello!");
});
