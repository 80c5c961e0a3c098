import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../testbed/checkout.ts";
import { run, succeed } from "../../testbed/child.ts";
import { runCli } from "../../testbed/cli.ts";
import { freePort } from "../../testbed/ports.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";

// The command's bundle holds a copy of the client, which has the paths of its files.
const HOOKS = `export function resolve(specifier, context, next) {
  if (specifier.startsWith("@nats-io/")) throw new Error("NATS was loaded");
  return next(specifier, context);
}
export async function load(url, context, next) {
  const loaded = await next(url, context);
  if (String(loaded.source).includes("node_modules/@nats-io/")) throw new Error("NATS was loaded");
  return loaded;
}`;

test("the embedded way and `weftlog serve` never load NATS", async () => {
  const folder = scratchDir();
  writeFileSync(join(folder, "hooks.mjs"), HOOKS);
  writeFileSync(join(folder, "ban.mjs"), `(await import("node:module")).register("./hooks.mjs", import.meta.url);`);
  const options = { cwd: ROOT, env: { NODE_OPTIONS: `--import=${join(folder, "ban.mjs")}` } };
  const evaluate = (code: string) => ["--input-type=module", "--eval", code];

  const adapter = evaluate(`await import("./dist/packages/log/nats/network.js")`);
  expect((await run(process.execPath, adapter, options)).stderr).toContain("NATS was loaded");
  const role = ["storage", "--nats", `nats://127.0.0.1:${await freePort()}`, "--data", join(folder, "storage")];
  expect((await runCli(role, options)).stderr).toContain("NATS was loaded");

  const program = `
    const client = await (await import("weftlog/embedded")).open({ data: ${JSON.stringify(join(folder, "data"))} });
    await client.tenant("acme").create();
    await client.close();`;
  await succeed(process.execPath, evaluate(program), options);
  expect((await (await startServer({ env: options.env })).stop()).code).toBe(0);
});
