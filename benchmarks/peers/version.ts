import { readFileSync } from "node:fs";
import { join } from "node:path";

export function packageVersion(name: string): string {
  const text = readFileSync(join(import.meta.dirname, "node_modules", name, "package.json"), "utf8");
  return (JSON.parse(text) as { version: string }).version;
}
