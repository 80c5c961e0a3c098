/** Builds the files that apps/gateway/http/routes/console.ts serves. */
import { copyFileSync } from "node:fs";
import { build } from "esbuild";

const SOURCE = "apps/console";
const OUTPUT = "dist/console";

await build({
  entryPoints: { main: `${SOURCE}/main.tsx`, style: `${SOURCE}/styles/style.css` },
  outdir: OUTPUT,
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2023",
  banner: { js: "/* Includes Preact, under the MIT licence: see preact.license in this package. */" },
  logLevel: "warning",
});

for (const name of ["index.html", "icon.svg"]) copyFileSync(`${SOURCE}/${name}`, `${OUTPUT}/${name}`);
copyFileSync("node_modules/preact/LICENSE", `${OUTPUT}/preact.license`);
