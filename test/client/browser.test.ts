import { join } from "node:path";
import { runInNewContext } from "node:vm";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { WebSocket } from "ws";
import { ROOT } from "../support/checkout.ts";
import { startServer } from "../support/server.ts";

test("a bundle for browsers works with a browser's globals alone", async () => {
  const { outputFiles } = await build({
    entryPoints: [join(ROOT, "dist/packages/sdk/index.js")],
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
    for await (const { data } of book.read({ follow: true })) return client.close().then(() => data);
  })()`;
  const timers = { setTimeout, clearTimeout, setInterval, clearInterval, performance };
  const web = { WebSocket, URL, TextEncoder, TextDecoder, AbortController, AbortSignal, crypto };
  expect(await runInNewContext(outputFiles[0]!.text + page, { ...timers, ...web, url, token })).toBe("hello");
});
