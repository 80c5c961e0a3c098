import { readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { build, type Plugin } from "esbuild";
import { ROOT } from "../../../testbed/checkout.ts";
import { scratchDir } from "../../../testbed/scratch.ts";

export interface Patch {
  /** From the root of the checkout. */
  file: string;
  /** Must be in the file exactly once. */
  from: string;
  to: string;
}

/** Bundles a program into a scratch folder, with the patches applied on the way, and returns its path. */
export async function plant(entry: string, patches: Patch[]): Promise<string> {
  const folder = scratchDir();
  const outfile = join(folder, "planted.mjs");
  const unread = patchedSources(patches);
  const plugin: Plugin = {
    name: "plant",
    setup(bundler) {
      // Of the packages only TypeBox is bundled, since Node takes long to load its hundreds of files.
      bundler.onResolve({ filter: /^[^./]/ }, ({ path }) => (path.startsWith("typebox") ? null : { external: true }));
      bundler.onLoad({ filter: /\.ts$/ }, ({ path }) => {
        const contents = unread.get(path);
        unread.delete(path);
        return contents === undefined ? undefined : { contents, loader: "ts" };
      });
    },
  };
  await build({
    entryPoints: [join(ROOT, entry)],
    outfile,
    bundle: true,
    platform: "node",
    format: "esm",
    logLevel: "silent",
    plugins: [plugin],
  });
  if (unread.size > 0) throw new Error(`${entry} does not import ${[...unread.keys()].join(", ")}, which is patched`);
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
