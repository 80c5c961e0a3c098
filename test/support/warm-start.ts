/*
 * A test run starts the command and workers of the SDK a thousand times, and much of each start is spent on finding,
 * parsing and compiling modules. This joins the modules, as they were built, in a folder that lasts for the run.
 * The tests of the package, the docs and the examples run them as they ship.
 */
import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { build, type BuildOptions, type Plugin } from "esbuild";
import { CLI_MAIN, ROOT } from "../../testbed/checkout.ts";

interface Manifest {
  version: string;
  exports: Record<string, { default?: string }>;
}

const JOINING = {
  bundle: true,
  format: "esm",
  platform: "node",
  target: "node20",
  minifyWhitespace: true,
  lineLimit: 120,
  legalComments: "none",
  logLevel: "error",
} satisfies BuildOptions;

/** Any chunk would do: they look for files only from the folder that they share. */
const CHUNK_URL = new URL("bundle/chunk.js", pathToFileURL(CLI_MAIN)).href;

/** A script cannot import, so it requires what the chunks import from Node and from packages. */
const REQUIRE_PACKAGES: Plugin = {
  name: "require-packages",
  setup(bundler) {
    bundler.onResolve({ filter: /^[^./]/ }, ({ path, kind }) =>
      kind === "require-call" ? { external: true } : { path, namespace: "package" },
    );
    bundler.onLoad({ filter: /./, namespace: "package" }, ({ path }) => ({
      contents: `module.exports = require(${JSON.stringify(path)});`,
    }));
  },
};

/** Vitest's global set-up, which it calls for each project. */
export async function setup(): Promise<(() => void) | undefined> {
  if (process.env.WARM_CLI_MAIN !== undefined) return undefined;
  const folder = mkdtempSync(join(tmpdir(), "weftlog-warm-"));
  [process.env.WARM_CLI_MAIN, process.env.WARM_PACKAGE] = await Promise.all([joinCommand(folder), joinSdk(folder)]);
  return () => rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
}

/** Node 20 has no code cache for modules. So the command's chunks become one script, which warm-start.cjs runs. */
async function joinCommand(folder: string): Promise<string> {
  const { outputFiles } = await build({
    ...JOINING,
    entryPoints: [CLI_MAIN],
    write: false,
    ignoreAnnotations: true,
    define: { "import.meta.url": JSON.stringify(CHUNK_URL) },
    plugins: [REQUIRE_PACKAGES],
  });
  const code = outputFiles[0]!.text.replace(/^#!.*/, "").replaceAll(/[^\t-~]/g, escaped);
  const require = `const require = createRequire(${JSON.stringify(CLI_MAIN)});`;
  writeFileSync(join(folder, "script.js"), `(async (createRequire) => { "use strict"; ${require} {${code}} })`);
  copyFileSync(join(import.meta.dirname, "warm-start.cjs"), join(folder, "main.cjs"));
  return join(folder, "main.cjs");
}

/** Gives a folder in which a worker can import "rxjs", "weftlog" and its libraries, each from a few files. */
async function joinSdk(folder: string): Promise<string> {
  const home = join(folder, "node_modules/weftlog");
  const { version, exports } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8")) as Manifest;
  const entries = Object.values(exports).flatMap((entry) => (entry.default?.includes("/sdk/") ? [entry.default] : []));
  const rxjs = join(ROOT, "node_modules/rxjs/dist/esm/index.js");
  await build({
    ...JOINING,
    entryPoints: [
      ...entries.map((path) => ({ in: join(ROOT, path), out: path.replace(/\.js$/, "") })),
      { in: rxjs, out: "rxjs" },
    ],
    outdir: home,
    splitting: true,
    alias: { rxjs },
    external: ["bufferutil", "utf-8-validate"],
    banner: { js: 'import { createRequire } from "node:module"; const require = createRequire(import.meta.url);' },
  });
  writeFileSync(join(home, "package.json"), JSON.stringify({ name: "weftlog", version, type: "module", exports }));
  mkdirSync(join(home, "../rxjs"));
  writeFileSync(join(home, "../rxjs/package.json"), JSON.stringify({ type: "module", exports: "./index.js" }));
  writeFileSync(join(home, "../rxjs/index.js"), 'export * from "../weftlog/rxjs.js";');
  return folder;
}

/** For what esbuild leaves in regular expressions. ASCII is much quicker to read. */
function escaped(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}
