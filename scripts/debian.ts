/** Unpacks Debian packages into .tools/ without root. The mirrors are those of the machine's own apt sources. */
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { TOOLS, TOOLS_BIN } from "../testbed/programs.ts";

const KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg";

/** The state folders whose lists this run has fetched. */
const updated = new Set<string>();

/** Makes `.tools/bin/NAME` from the packages, and from those of their dependencies that the machine lacks. */
export function fetchFromDebian(name: string, packages: readonly string[], path?: string): void {
  const state = join(TOOLS, "apt");
  updateLists(state, []);
  const archives = emptyArchives(state);
  aptGet(state, "install", "--download-only", "--reinstall", "--no-install-recommends", "--yes", ...packages);
  unpack(name, archives, path);
}

/** The same from another release than the machine's, for a program that needs none of that release's libraries. */
export function fetchFromRelease(name: string, packages: readonly string[], release: string): void {
  if (!existsSync(KEYRING)) throw new Error(`Debian's signatures cannot be checked without ${KEYRING}`);
  const state = join(TOOLS, `apt-${release}`);
  const sources = join(state, "sources.list");
  mkdirSync(state, { recursive: true });
  writeFileSync(sources, `deb [signed-by=${KEYRING}] ${debianMirror()} ${release} main\n`);
  updateLists(state, [`Dir::Etc::SourceList "${sources}";`, `Dir::Etc::SourceParts "/dev/null";`]);
  const archives = emptyArchives(state);
  aptGet(state, "download", ...packages);
  unpack(name, archives);
}

/** The first of the machine's sources that is a main archive, rather than one for updates or security. */
function debianMirror(): string {
  const query = ["indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)"];
  const sources = execFileSync("apt-get", query, { encoding: "utf8" }).split("\n");
  const codename = /^VERSION_CODENAME=(\w+)/m.exec(readFileSync("/etc/os-release", "utf8"))?.[1];
  const isMain = (line: string): boolean => new RegExp(` (${codename}|(old)*stable|testing|sid) main$`).test(line);
  const mains = sources.filter(isMain).map((line) => line.split(" ")[0]!);
  const mirror = mains.find((uri) => /\/debian\/?$/.test(uri)) ?? mains[0];
  if (mirror === undefined) throw new Error("this machine's apt sources name no Debian mirror");
  return mirror;
}

function updateLists(state: string, extraSettings: string[]): void {
  if (updated.has(state)) return;
  for (const folder of ["lists/partial", "cache/archives"]) mkdirSync(join(state, folder), { recursive: true });
  const settings = [
    `Dir::State "${state}";`,
    `Dir::State::status "/var/lib/dpkg/status";`,
    `Dir::Cache "${join(state, "cache")}";`,
    // The locks and hooks are about the machine's own state, which is only read.
    `Debug::NoLocking "true";`,
    "#clear APT::Update::Post-Invoke;",
    "#clear APT::Update::Post-Invoke-Success;",
    ...extraSettings,
  ];
  writeFileSync(join(state, "apt.conf"), `${settings.join("\n")}\n`);
  aptGet(state, "update");
  updated.add(state);
}

function emptyArchives(state: string): string {
  const archives = join(state, "cache/archives");
  rmSync(archives, { recursive: true, force: true });
  mkdirSync(join(archives, "partial"), { recursive: true });
  return archives;
}

function unpack(name: string, archives: string, path?: string): void {
  const root = join(TOOLS, "debian", name);
  rmSync(root, { recursive: true, force: true });
  mkdirSync(root, { recursive: true });
  for (const archive of readdirSync(archives).filter((file) => file.endsWith(".deb"))) {
    execute("dpkg", ["-x", archive, root], archives);
  }
  writeLauncher(name, root, path);
}

function writeLauncher(name: string, root: string, path: string | undefined): void {
  const paths = path ? [path] : ["usr/bin", "usr/sbin", "bin", "sbin"].map((folder) => join(folder, name));
  const program = paths.map((each) => join(root, each)).find(existsSync);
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

/** Runs in the archives, which is where `apt-get download` then writes. */
function aptGet(state: string, ...args: string[]): void {
  execute("apt-get", ["--config-file", join(state, "apt.conf"), "-qq", ...args], join(state, "cache/archives"));
}

function execute(command: string, args: string[], cwd: string): void {
  execFileSync(command, args, { cwd, stdio: ["ignore", "ignore", "pipe"] });
}
