import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchDir } from "../../../testbed/scratch.ts";
import { FORMAT } from "../entry.ts";
import { openDataDirectory } from "./data-directory.ts";

test("a directory has one user at a time, and keeps the id that it was made with", () => {
  const path = join(scratchDir(), "new", "data");
  const first = openDataDirectory(path, "embedded");
  expect(() => openDataDirectory(path, "embedded")).toThrow(/is locked/);
  first.unlock();
  const [again, other] = [openDataDirectory(path, "embedded"), openDataDirectory(scratchDir(), "embedded")];
  for (const each of [again, other]) each.unlock();
  expect(again.id).toBe(first.id);
  expect(other.id).not.toBe(first.id);
});

test("a directory of another kind is refused, and left unlocked", () => {
  const path = scratchDir();
  openDataDirectory(path, "storage").unlock();
  expect(() => openDataDirectory(path, "embedded")).toThrow(/holds storage data, not embedded/);
  openDataDirectory(path, "storage").unlock();
});

test.each([
  [JSON.stringify({ format: FORMAT + 1 }), /Upgrade Weftlog/],
  ["", /is damaged/],
  ["null", /is damaged/],
  [JSON.stringify({ format: FORMAT, kind: "embedded", id: "?" }), /is damaged/],
])("an identity of %j is refused", (text, message) => {
  const path = scratchDir();
  writeFileSync(join(path, "weftlog.json"), text);
  expect(() => openDataDirectory(path, "embedded")).toThrow(message);
});

test("log files without an identity are not adopted", () => {
  const path = scratchDir();
  mkdirSync(join(path, "log"));
  writeFileSync(join(path, "log", "00000001.mdb"), "");
  expect(() => openDataDirectory(path, "embedded")).toThrow(/no weftlog\.json/);
});
