/** The `ts` snippets of a page are one program. The pages share a server, so each keeps to tenants of its own. */
import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { ROOT } from "../../testbed/checkout.ts";
import { run, succeed } from "../../testbed/child.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";

const PAGES = readdirSync(join(ROOT, "docs"))
  .filter((page) => page.endsWith(".md"))
  .map((page) => {
    const snippets = readFileSync(join(ROOT, "docs", page), "utf8").matchAll(/^```ts\n(.*?)^```/gms);
    return { page, program: [...snippets].map((match) => match[1]).join("\n") };
  })
  .filter(({ program }) => program !== "");

let cwd;
let env;
let compiled;

beforeAll(async () => {
  cwd = scratchDir();
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(ROOT, join(cwd, "node_modules/weftlog"));
  for (const name of ["rxjs", "zod", "@types", "@durable-streams"])
    symlinkSync(join(ROOT, "node_modules", name), join(cwd, "node_modules", name));
  for (const { page, program } of PAGES) writeFileSync(join(cwd, `${page}.mts`), program);
  const flags = ["--strict", "--module", "nodenext", "--target", "es2023", "--types", "node", "--skipLibCheck"];
  const files = PAGES.map(({ page }) => `${page}.mts`);
  const compiling = run(join(ROOT, "node_modules/.bin/tsc"), [...flags, ...files], { cwd });
  const { url, token } = await startServer();
  env = { WEFTLOG_URL: url, WEFTLOG_TOKEN: token, FORCE_COLOR: "0" };
  compiled = await compiling;
});

test("the snippets compile", () => {
  expect(PAGES.map(({ page }) => page)).toEqual(expect.arrayContaining(["sdk.md", "streams.md"]));
  expect(compiled).toMatchObject({ code: 0, stdout: "" });
});

test.concurrent.each(PAGES)("the snippets of $page run, and print what their comments say", async (each) => {
  const printed = await succeed(process.execPath, [`${each.page}.mjs`], { cwd, env });
  const comments = [...each.program.matchAll(/console\.log\(.*; \/\/ (.*)/g)];
  expect(printed.split("\n").slice(0, -1)).toEqual(comments.flatMap((match) => match[1].split(", then ")));
});
