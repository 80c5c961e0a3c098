/** The docs and the comments name files and folders of the checkout. These tests notice one that has moved or gone. */
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../testbed/checkout.ts";
import { succeed } from "../../testbed/child.ts";

const listing = await succeed("git", ["ls-files", "-z", "--cached", "--others", "--exclude-standard"], { cwd: ROOT });
const FILES = listing.split("\0").filter((file) => file !== "" && existsSync(join(ROOT, file)));
const PAGES = FILES.filter((file) => /^(docs\/[^/]+|(spec\/|examples\/)?README)\.md$/.test(file));
const SOURCES = FILES.filter((file) => /\.(tsx?|[cm]js|pml)$/.test(file));

/** Folders that only a run makes. */
const GENERATED = ["benchmarks/results", "test/verification/chaos/.failures"];

/** A path from the top of the checkout, such as `apps/gateway`. It ends before a wildcard or a placeholder. */
const FULL_PATH = /(?<![\w./-])(?:apps|packages|test|testbed|benchmarks|scripts|spec|examples|docs)\/[\w./-]*/g;
/** The end of a source file's path, such as `index/catalog.ts`. `*.test.ts` and `.d.ts` are kinds of file, not names. */
const PATH_END = /(?<![\w.*>-])\w[\w./-]*\.tsx?\b/g;
const COMMENT = /(?<=^|\s)(?:\/\*\s.*?\*\/|\/\*\*.*?\*\/|\/\/ [^\n]*)/gs;

const read = (file: string): string => readFileSync(join(ROOT, file), "utf8");

function missingPaths(text: string): string[] {
  const fullPaths = Array.from(text.matchAll(FULL_PATH), ([path]) => path.replace(/[./]+$/, ""));
  const pathEnds = Array.from(text.matchAll(PATH_END), ([path]) => path);
  const missing = [
    ...fullPaths.filter((path) => ![...FILES, ...GENERATED].some((file) => `${file}/`.startsWith(`${path}/`))),
    ...pathEnds.filter((path) => !FILES.some((file) => `/${file}`.endsWith(`/${path}`))),
  ];
  return [...new Set(missing)];
}

test.each(PAGES)("every path that %s names exists", (page) => {
  expect(missingPaths(read(page))).toEqual([]);
});

test("every path that a comment names exists", () => {
  const missingIn = (file: string): string[] => missingPaths((read(file).match(COMMENT) ?? []).join("\n"));
  expect(SOURCES.flatMap((file) => missingIn(file).map((path) => `${file} names ${path}`))).toEqual([]);
});

test("a path is missing unless it matches whole names", () => {
  const present = "See testbed/, `test/docs`, `support/setup.ts`, `*.test.ts` and docs/sdk.md.";
  const absent = ["test/doc", "apps/paths.test.ts", "aths.test.ts"];
  expect(missingPaths(`${present} ${absent.join(", ")}`)).toEqual(absent);
});
