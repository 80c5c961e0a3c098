import { readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { parse } from "csv-parse/sync";
import { expect, test } from "vitest";
import { ROOT } from "../../testbed/checkout.ts";
import { Child, succeed } from "../../testbed/child.ts";
import { TOOLS_BIN } from "../../testbed/programs.ts";
import { LISTENING } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { INSTALL_TIMEOUT_MS, OUTSIDE, scratchRepository } from "./repository.ts";

const README = readFileSync(join(ROOT, "README.md"), "utf8");

function quickStartBlocks() {
  const section = README.split(/^## /m).find((each) => each.startsWith("Quick start"));
  return [...section.matchAll(/^```\w+\n(.*?)\n```$/gms)].map(([, code]) => code);
}

function strikesInTexas() {
  const rows = parse(readFileSync(join(ROOT, "examples/data/birdstrikes.csv")), { columns: true });
  return rows.filter((row) => row["Origin State"] === "Texas");
}

test("the quick start works on a fresh clone", { timeout: INSTALL_TIMEOUT_MS }, async () => {
  const [start, rest, importing, curl, rxjs, ...untested] = quickStartBlocks();
  expect(untested).toEqual([]);
  const clone = await scratchRepository();
  const options = { cwd: clone, env: { ...OUTSIDE, PATH: OUTSIDE.PATH + delimiter + TOOLS_BIN }, group: true };
  const shell = (script) => new Child("bash", ["-ec", script], options);

  const first = shell(`exec ${start} -- --port 0`);
  const [, url] = await first.printed(LISTENING, INSTALL_TIMEOUT_MS);
  expect(rest).toContain("http://127.0.0.1:4620");
  const terminal = shell([rest.replace("http://127.0.0.1:4620", url), importing, curl].join("\n"));
  await terminal.printed(/^data: ?{/m);
  const texas = strikesInTexas();
  await until("curl to show Texas", () => terminal.stdout.match(/^data:.*"Texas"/gm)?.length === texas.length);
  expect(terminal.stdout).toContain('"first":');
  expect(terminal.stdout).not.toContain('"code":');

  writeFileSync(join(clone, "follow.mjs"), rxjs);
  const client = { WEFTLOG_URL: url, WEFTLOG_TOKEN: readFileSync(join(clone, "data/admin-token"), "utf8").trim() };
  const follower = new Child(process.execPath, ["follow.mjs"], { cwd: clone, env: client });
  const total = texas.map((row) => Number(row["Cost Total $"])).reduce((sum, cost) => sum + cost);
  await follower.printed(new RegExp(`\\$${total}\n`));

  // To npm alone, not to its process group.
  first.process.kill("SIGTERM");
  expect(await first.exited).toEqual({ code: 0, signal: null });
  expect(first.stderr).toContain('"msg":"stopped"');

  const second = shell(`exec ${start} -- --port 0`);
  await second.printed(LISTENING);
  expect(first.stderr).toMatch(/Installing.*Building/s);
  expect(second.stderr).not.toMatch(/Installing|Building/);
  const notes = await succeed("npx", ["weftlog", "read", "--tenant", "faa", "--book", "notes", "--data-only"], options);
  expect(notes).toBe('"hello"\n');
  expect(await succeed("git", ["status", "--porcelain"], options)).toBe("?? follow.mjs\n");
});
