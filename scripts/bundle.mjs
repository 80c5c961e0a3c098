/*
 * Replaces the compiled entry of the `weftlog` command with a bundle. Node spends about a millisecond on each module,
 * which was most of a start. Each command and role still loads only the chunks that it needs.
 * The libraries that users import stay as the compiler left them.
 */
import { copyFileSync, readFileSync } from "node:fs";
import { build } from "esbuild";

/** These come as hundreds of small files. By name: where each keeps its licence. */
const BUNDLED = { typebox: "license", rxjs: "LICENSE.txt", "@opentelemetry/api": "LICENSE" };

const { dependencies } = JSON.parse(readFileSync("package.json", "utf8"));

await build({
  entryPoints: ["apps/cli/main.ts"],
  outdir: "dist/apps/cli",
  // As deep as apps/cli/cluster/children.ts, which finds modules from where it lies.
  chunkNames: "bundle/[name]-[hash]",
  bundle: true,
  splitting: true,
  format: "esm",
  platform: "node",
  target: "node20",
  external: Object.keys(dependencies).filter((name) => !(name in BUNDLED)),
  logLevel: "warning",
});

for (const [name, licence] of Object.entries(BUNDLED)) {
  copyFileSync(`node_modules/${name}/${licence}`, `dist/apps/cli/bundle/${name.replace("/", "-")}.license`);
}
