import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "../../testbed/checkout.ts";

export interface Entry {
  /** As users import it, such as `weftlog/streams`. */
  name: string;
  types: string;
  default: string;
}

const manifest = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8")) as {
  exports: Record<string, Omit<Entry, "name"> | string>;
};

/** The modules that the package exports, the main one first. */
export const ENTRIES: Entry[] = Object.entries(manifest.exports).flatMap(([path, files]) =>
  typeof files === "string" ? [] : [{ name: `weftlog${path.slice(1)}`, ...files }],
);
