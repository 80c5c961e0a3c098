import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "./support/checkout.ts";

/** The files whose declarations users see through the package's entries. */
const SDK_FILES = [
  "index",
  "connect",
  "client",
  "tenant",
  "book",
  "readable",
  "tokens",
  "cluster",
  "options",
  "records",
  "data",
];
const FILES = [
  ...SDK_FILES.map((name) => `packages/sdk/${name}`),
  "packages/sdk/observables",
  "packages/sdk/core/outgoing",
];

function declarationsOf(file: string): string[] {
  const text = readFileSync(join(ROOT, "dist", `${file}.d.ts`), "utf8");
  return text
    .replaceAll(/^\s*(\/\*\*.*?\*\/|(import|private|protected|constructor\(session)[^\n]*)\n/gms, "")
    .trim()
    .split(/\n(?=\w)/);
}

test("the public API changes only on purpose", async () => {
  const [entry = [], ...others] = FILES.map(declarationsOf);
  const names = new Set(["Readable", ...(entry.join().match(/\w+/g) ?? [])]);
  const isPublic = (text: string) => names.has(/(?:class|interface|type|function) (\w+)/.exec(text)?.[1] ?? "");
  const api = [...entry, ...others.flat().filter(isPublic)].join("\n");
  await expect(`${api}\n`).toMatchFileSnapshot("client/public-api.txt");
});

test("the entries export their values", async () => {
  expect(Object.keys(await import("../packages/sdk/index.ts")).toSorted()).toEqual([
    "JsonText",
    "WeftlogError",
    "connect",
  ]);
  expect(Object.keys(await import("../apps/cli/embedded.ts"))).toContain("open");
});
