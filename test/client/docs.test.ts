import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../support/checkout.ts";
import { succeed } from "../support/child.ts";
import { scratchDir } from "../support/scratch.ts";
import { startServer } from "../support/server.ts";

test("the snippets of docs/sdk.md, as one program, compile, run and print what their comments say", async () => {
  const page = readFileSync(join(ROOT, "docs/sdk.md"), "utf8");
  const program = [...page.matchAll(/^```ts\n(.*?)^```/gms)].map((match) => match[1]).join("\n");
  const cwd = scratchDir();
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(ROOT, join(cwd, "node_modules/weftlog"));
  for (const name of ["rxjs", "@types"]) symlinkSync(join(ROOT, "node_modules", name), join(cwd, "node_modules", name));
  writeFileSync(join(cwd, "snippets.mts"), program);
  const flags = ["--strict", "--module", "nodenext", "--target", "es2023", "--types", "node", "--skipLibCheck"];
  await succeed(join(ROOT, "node_modules/.bin/tsc"), [...flags, "snippets.mts"], { cwd });

  const { url, token } = await startServer();
  const printed = await succeed(process.execPath, ["snippets.mjs"], {
    cwd,
    env: { WEFTLOG_URL: url, WEFTLOG_TOKEN: token, FORCE_COLOR: "0" },
  });
  const promised = [...program.matchAll(/console\.log\(.*; \/\/ (.*)/g)].flatMap((match) => match[1]!.split(", then "));
  expect(printed.trimEnd().split("\n")).toEqual(promised);
});
