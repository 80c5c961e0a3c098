/** Unpacks Debian packages into .tools/ without root. The mirrors are those of the machine's own apt sources. */
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { TOOLS, TOOLS_BIN } from "../test/support/programs.ts";

const APT = join(TOOLS, "apt");
const ARCHIVES = join(APT, "cache/archives");
const CONFIG = join(APT, "apt.conf");

let listsAreFresh = false;

/** Makes `.tools/bin/NAME` from the packages, and from those of their dependencies that the machine lacks. */
export function fetchFromDebian(name: string, packages: readonly string[]): void {
  if (!listsAreFresh) updateLists();
  const root = join(TOOLS, "debian", name);
  for (const folder of [root, ARCHIVES]) rmSync(folder, { recursive: true, force: true });
  for (const folder of [root, join(ARCHIVES, "partial")]) mkdirSync(folder, { recursive: true });

  aptGet("install", "--download-only", "--reinstall", "--no-install-recommends", "--yes", ...packages);
  for (const archive of readdirSync(ARCHIVES).filter((file) => file.endsWith(".deb"))) {
    execute("dpkg", ["-x", join(ARCHIVES, archive), root]);
  }
  writeLauncher(name, root);
}

function updateLists(): void {
  for (const folder of ["lists/partial", "cache"]) mkdirSync(join(APT, folder), { recursive: true });
  const settings = [
    `Dir::State "${APT}";`,
    `Dir::State::status "/var/lib/dpkg/status";`,
    `Dir::Cache "${join(APT, "cache")}";`,
    // The locks and hooks are about the machine's own state, which is only read.
    `Debug::NoLocking "true";`,
    "#clear APT::Update::Post-Invoke;",
    "#clear APT::Update::Post-Invoke-Success;",
  ];
  writeFileSync(CONFIG, `${settings.join("\n")}\n`);
  aptGet("update");
  listsAreFresh = true;
}

function writeLauncher(name: string, root: string): void {
  const program = ["usr/bin", "usr/sbin", "bin", "sbin"].map((folder) => join(root, folder, name)).find(existsSync);
  if (program === undefined) throw new Error(`the packages hold no program named ${name}`);
  const fromHere = (path: string): string => `$here/${relative(TOOLS_BIN, path)}`;
  const libraries = libraryFolders(root).map(fromHere);
  const lines = [
    "#!/bin/sh",
    'here="${0%/*}"',
    ...libraries.map((folder) => `export LD_LIBRARY_PATH="${folder}\${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"`),
    `exec "${fromHere(program)}" "$@"`,
  ];
  mkdirSync(TOOLS_BIN, { recursive: true });
  writeFileSync(join(TOOLS_BIN, name), `${lines.join("\n")}\n`, { mode: 0o755 });
}

function libraryFolders(root: string): string[] {
  const entries = readdirSync(root, { recursive: true, withFileTypes: true });
  return [...new Set(entries.filter(({ name }) => /^lib.*\.so(\.|$)/.test(name)).map(({ parentPath }) => parentPath))];
}

function aptGet(...args: string[]): void {
  execute("apt-get", ["--config-file", CONFIG, "-qq", ...args]);
}

function execute(command: string, args: string[]): void {
  execFileSync(command, args, { stdio: ["ignore", "ignore", "pipe"] });
}
