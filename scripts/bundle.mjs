/*
 * Replaces the compiled entry of the `weftlog` command with a bundle. Node spends about a millisecond on each module,
 * which was most of a start. Each command and role still loads only the chunks that it needs.
 * The libraries that users import stay as the compiler left them.
 */
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";

/** These come as many small files, and most starts need them. What they depend on is bundled with them. */
const BUNDLED = /^(typebox|rxjs|fastify|@fastify\/cors|lru-cache|pino|ws|commander|@nats-io\/.*|@opentelemetry\/api)$/;

/** Native parts that `ws` uses if they are there. */
const OPTIONAL = ["bufferutil", "utf-8-validate"];

/** Fastify requires these only for schemas and for `inject`, which we do not use. They would be parsed at each start. */
const UNUSED = ["@fastify/ajv-compiler", "@fastify/fast-json-stringify-compiler", "light-my-request"];

const { dependencies } = readManifest(".");

const { metafile } = await build({
  entryPoints: ["apps/cli/main.ts"],
  outdir: "dist/apps/cli",
  // As deep as apps/cli/cluster/children.ts, which finds modules from where it lies.
  chunkNames: "bundle/[name]-[hash]",
  bundle: true,
  splitting: true,
  format: "esm",
  platform: "node",
  target: "node20",
  external: [...Object.keys(dependencies).filter((name) => !BUNDLED.test(name)), ...OPTIONAL, ...UNUSED],
  // Of this build, unlike the one for Node, only what is used is kept.
  alias: { rxjs: "./node_modules/rxjs/dist/esm/index.js" },
  // Bundled CommonJS still requires Node's own modules.
  banner: {
    js: 'import { createRequire as requireAt } from "node:module"; const require = requireAt(import.meta.url);',
  },
  metafile: true,
  logLevel: "warning",
});

const folders = Object.keys(metafile.inputs).flatMap((path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []);
writeFileSync("dist/apps/cli/bundle/third-party.license", [...new Set(folders)].map(noticeOf).join("\n\n"));

function noticeOf(folder) {
  const { name, version, license } = readManifest(folder);
  const files = readdirSync(folder).filter((file) => /^(licen[cs]e|notice)/i.test(file));
  const texts = files.map((file) => readFileSync(join(folder, file), "utf8"));
  return [`== ${name} ${version} (${license})`, ...texts].join("\n\n");
}

function readManifest(folder) {
  return JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
}
