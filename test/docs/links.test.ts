import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../testbed/checkout.ts";

const DOCS = readdirSync(join(ROOT, "docs"))
  .filter((name) => name.endsWith(".md"))
  .map((name) => `docs/${name}`);

const proseOf = (path) => readFileSync(path, "utf8").replaceAll(/^```.*?^```/gms, "");
const linksOf = (page) => Array.from(proseOf(join(ROOT, page)).matchAll(/\]\(([^):]+)\)/g), ([, link]) => link);

function leadsSomewhere(page, link) {
  const [file, anchor] = link.split("#");
  const path = file === "" ? join(ROOT, page) : join(ROOT, dirname(page), file);
  if (anchor === undefined || !existsSync(path)) return existsSync(path);
  const headings = Array.from(proseOf(path).matchAll(/^#+ (.*)$/gm), ([, heading]) => heading.toLowerCase());
  return headings.some((heading) => heading.replaceAll(/[^\w -]/g, "").replaceAll(" ", "-") === anchor);
}

test.each(["README.md", "examples/README.md", ...DOCS])("every link in %s leads to a file and a heading", (page) => {
  expect(linksOf(page).filter((link) => !leadsSomewhere(page, link))).toEqual([]);
});

test("the README leads to every page", () => {
  expect(linksOf("README.md")).toEqual(expect.arrayContaining(DOCS));
});
