// Plain JavaScript with no dependency, because it runs before anything is installed.
import { spawn, spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { chmodSync, existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";

export const ROOT = resolve(import.meta.dirname, "..");
const DIST = join(ROOT, "dist");
const STAMP = join(DIST, ".built");
const BUNDLERS = ["scripts/bundle.mjs", "scripts/bundle-console.mjs"];
const PATH = join(ROOT, "node_modules/.bin") + delimiter + process.env.PATH;
const IN_CHECKOUT = { cwd: ROOT, env: { ...process.env, PATH } };

/**
 * Runs a command in the checkout, and says whether it succeeded. It leaves stdout to the program that is to start.
 * On Windows `npm` and `tsc` are batch files, which only a shell can run.
 */
function run(command) {
  const { status, error } = spawnSync(command, {
    ...IN_CHECKOUT,
    shell: true,
    stdio: ["ignore", process.stderr, "inherit"],
  });
  if (error) console.error(`could not run ${command}: ${error.message}`);
  return status === 0;
}

/** Runs a command beside others. Unless it `isLive`, its output is held back and given with the result. */
export function start([command, ...args], { isLive = false } = {}) {
  const stream = isLive ? "inherit" : "pipe";
  const child = spawn(command, args, { ...IN_CHECKOUT, stdio: ["ignore", stream, stream] });
  let output = "";
  for (const each of [child.stdout, child.stderr]) each?.setEncoding("utf8").on("data", (text) => (output += text));
  child.on("error", (error) => console.error(`could not run ${command}: ${error.message}`));
  return new Promise((done) => child.on("close", (code) => done({ succeeded: code === 0, output })));
}

/** Installs the locked dependencies, unless they are there. */
export function install() {
  if (isInstalled()) return true;
  console.error("Installing dependencies");
  return run("npm ci --include=dev --no-audit --no-fund");
}

/** Compiles into dist/, unless no source has changed since the last time. */
export function build() {
  const fingerprint = sourceFingerprint();
  if (existsSync(STAMP) && readFileSync(STAMP, "utf8") === fingerprint) return true;
  console.error("Building");
  rmSync(STAMP, { force: true });
  if (!run("tsc")) return false;
  removeOrphans();
  if (!BUNDLERS.every((script) => run(`node ${script}`))) return false;
  for (const bin of Object.values(readJson("package.json").bin)) chmodSync(join(ROOT, bin), 0o755);
  writeFileSync(STAMP, fingerprint);
  return true;
}

function isInstalled() {
  // npm writes this record last, so an install that was cut short has none.
  const record = "node_modules/.package-lock.json";
  if (!existsSync(join(ROOT, record))) return false;
  const installed = readJson(record).packages;
  return Object.entries(readJson("package-lock.json").packages).every(
    ([path, { version, optional }]) => path === "" || optional || installed[path]?.version === version,
  );
}

function sourceFingerprint() {
  const sources = readJson("tsconfig.json").include.flatMap((folder) => filesUnder(join(ROOT, folder)));
  const settings = ["tsconfig.json", "package-lock.json", ...BUNDLERS].map((name) => join(ROOT, name));
  const hash = createHash("sha256");
  for (const path of [...settings, ...sources.filter((source) => !source.endsWith(".test.ts"))]) {
    const { size, mtimeMs } = statSync(path);
    hash.update(`${path} ${size} ${mtimeMs}\n`);
  }
  return hash.digest("hex");
}

/** The compiler leaves the output of a deleted source behind, and it would be packed. */
function removeOrphans() {
  for (const output of filesUnder(DIST)) {
    const source = ROOT + output.slice(DIST.length).replace(/\.(js|d\.ts)$/, ".ts");
    if (!existsSync(source)) rmSync(output);
  }
}

function filesUnder(folder) {
  const entries = readdirSync(folder, { recursive: true, withFileTypes: true });
  return entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
}

function readJson(name) {
  return JSON.parse(readFileSync(join(ROOT, name), "utf8"));
}
