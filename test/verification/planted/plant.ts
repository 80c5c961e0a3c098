import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { build, type OutputFile, type Plugin } from "esbuild";
import { ROOT } from "../../../testbed/checkout.ts";
import { scratchDir } from "../../../testbed/scratch.ts";

export interface Patch {
  /** From the root of the checkout. */
  file: string;
  /** Must be in the file exactly once. */
  from: string;
  to: string;
}

/** Node and esbuild both take long over the hundreds of files of TypeBox, so it is bundled, and only once. */
const TYPEBOX = ["typebox", "typebox/compile", "typebox/value"];
let typebox: Promise<OutputFile[]> | undefined;

const flatName = (entry: string): string => entry.replace("/", "-");

async function bundleTypebox(): Promise<OutputFile[]> {
  const { outputFiles } = await build({
    absWorkingDir: ROOT,
    entryPoints: TYPEBOX.map((entry) => ({ in: entry, out: flatName(entry) })),
    outdir: "typebox",
    outExtension: { ".js": ".mjs" },
    write: false,
    bundle: true,
    splitting: true,
    minifyWhitespace: true,
    format: "esm",
  });
  return outputFiles;
}

/** Bundles a program into a scratch folder, with the patches applied on the way, and returns its path. */
export async function plant(entry: string, patches: Patch[]): Promise<string> {
  const folder = scratchDir();
  const outfile = join(folder, "planted.mjs");
  const unread = patchedSources(patches);
  const plugin: Plugin = {
    name: "plant",
    setup(bundler) {
      bundler.onResolve({ filter: /^typebox/ }, ({ path }) => ({ path: `./${flatName(path)}.mjs`, external: true }));
      // Each file that a filter matches costs a round trip to esbuild's process.
      for (const [path, contents] of unread) {
        bundler.onLoad({ filter: new RegExp(`^${path.replaceAll(/[^\w/]/g, "\\$&")}$`) }, () => {
          unread.delete(path);
          return { contents, loader: "ts" };
        });
      }
    },
  };
  await build({
    entryPoints: [join(ROOT, entry)],
    outfile,
    bundle: true,
    packages: "external",
    platform: "node",
    format: "esm",
    logLevel: "silent",
    plugins: [plugin],
  });
  if (unread.size > 0) throw new Error(`${entry} does not import ${[...unread.keys()].join(", ")}, which is patched`);
  for (const { path, contents } of await (typebox ??= bundleTypebox())) {
    writeFileSync(join(folder, basename(path)), contents);
  }
  symlinkSync(join(ROOT, "node_modules"), join(folder, "node_modules"));
  return outfile;
}

function patchedSources(patches: Patch[]): Map<string, string> {
  const sources = new Map<string, string>();
  for (const { file, from, to } of patches) {
    const path = join(ROOT, file);
    const parts = (sources.get(path) ?? readFileSync(path, "utf8")).split(from);
    if (parts.length !== 2) {
      throw new Error(`${file} has \`${from}\` ${parts.length - 1} times, and not once; update the patch`);
    }
    sources.set(path, parts.join(to));
  }
  return sources;
}
