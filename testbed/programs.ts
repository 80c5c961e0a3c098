import { spawnSync } from "node:child_process";
import { accessSync, constants } from "node:fs";
import { delimiter, join } from "node:path";
import { isSupportedVersion, OLDEST_VERSION } from "../packages/log/nats/version.ts";
import { ROOT } from "./checkout.ts";

export interface Program {
  /** The Debian packages that hold it. */
  debian: readonly string[];
  /** Where the packages keep it, if what they put on PATH is a script that works only when installed. */
  debianPath?: string;
  /** The conda-forge package to fetch instead, where Debian has none that runs when merely unpacked. */
  conda?: string;
  /** The Debian releases to try in turn, where the machine's own may be too old. */
  releases?: readonly string[];
  /** It does not work when merely unpacked, so it is never fetched. */
  needsInstalling?: boolean;
  neededBy: "tests" | "benchmarks" | "ci";
}

/** Whether the tests of buckets also run against SeaweedFS, which only conda-forge has. `.ci/run` asks for that. */
export const TESTS_SEAWEEDFS: boolean = Boolean(process.env.WEFTLOG_TEST_SEAWEEDFS);

/** The outside programs that we run. `npm test` and `npm run bench` fetch those that the machine lacks. */
export const PROGRAMS = {
  strace: { debian: ["strace"], neededBy: "tests" },
  nginx: { debian: ["nginx"], neededBy: "tests" },
  curl: { debian: ["curl"], neededBy: "tests" },
  python3: { debian: ["python3", "python3-minimal"], neededBy: "tests" },
  "nats-server": { debian: ["nats-server"], releases: ["forky", "trixie"], neededBy: "tests" },
  prometheus: { debian: ["prometheus"], neededBy: "tests" },
  promtool: { debian: ["prometheus"], neededBy: "tests" },
  spin: { debian: ["spin"], neededBy: "tests" },
  chromium: {
    debian: ["chromium-headless-shell", "fonts-dejavu-core"],
    debianPath: "usr/lib/chromium/chromium-headless-shell",
    neededBy: "tests",
  },
  cc: { debian: ["gcc", "libc6-dev"], needsInstalling: true, neededBy: "tests" },
  "redis-server": { debian: ["redis-server", "redis-tools"], neededBy: "tests" },
  "redis-benchmark": { debian: ["redis-tools"], neededBy: "tests" },
  weed: { debian: [], conda: "seaweedfs", neededBy: TESTS_SEAWEEDFS ? "tests" : "ci" },
  mongod: { debian: [], conda: "mongodb", neededBy: "benchmarks" },
  postgres: { debian: [], conda: "postgresql", neededBy: "benchmarks" },
} as const satisfies Record<string, Program>;

export type ProgramName = keyof typeof PROGRAMS;

export const TOOLS: string = join(ROOT, ".tools");
export const TOOLS_BIN: string = join(TOOLS, "bin");

export function findProgram(name: string): string | undefined {
  const folders = [TOOLS_BIN, ...(process.env.PATH ?? "").split(delimiter), "/usr/sbin"];
  const found = folders.map((folder) => join(folder, name)).filter(isExecutable);
  if (name === "chromium") return chosenChromium() ?? found[0];
  return name === "nats-server" ? (chosenNats() ?? found.find(isRecentNats)) : found[0];
}

function chosenChromium(): string | undefined {
  const path = process.env.WEFTLOG_CHROMIUM || undefined;
  if (path === undefined || isExecutable(path)) return path;
  throw new Error(`WEFTLOG_CHROMIUM is ${path}, which is not a program`);
}

function chosenNats(): string | undefined {
  const path = process.env.WEFTLOG_NATS_SERVER || undefined;
  if (path === undefined || isRecentNats(path)) return path;
  throw new Error(`WEFTLOG_NATS_SERVER is ${path}, which is not a nats-server of ${OLDEST_VERSION} or later`);
}

function isRecentNats(path: string): boolean {
  const { status, stdout } = spawnSync(path, ["--version"], { encoding: "utf8" });
  return status === 0 && isSupportedVersion(stdout);
}

export function programPath(name: ProgramName): string {
  const path = findProgram(name);
  if (path !== undefined) return path;
  const wanted = name === "nats-server" ? `${name} ${OLDEST_VERSION} or later` : name;
  throw new Error(`${wanted} is not on PATH, in /usr/sbin or in .tools; install it, or run \`npm run programs\``);
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}
