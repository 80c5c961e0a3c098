import { type ChildProcess, spawn } from "node:child_process";
import { closeSync, mkdirSync, openSync, readFileSync } from "node:fs";
import { extname, join } from "node:path";
import { fileURLToPath } from "node:url";
import type { ReaperCommand } from "./orphan-reaper.ts";

/** How long a child has to exit before it is killed. It is longer than a gateway waits for its requests to finish. */
const STOP_MS = 15_000;
const LOG_TAIL_LINES = 5;
/** Each child has its own process group, so that Ctrl-C reaches only the parent, which stops the children in order. */
const DETACHED = { detached: true, windowsHide: true };

export type ChildRole = "nats" | "storage" | "orderer" | "gateway";

export interface ChildSpec {
  role: ChildRole;
  name: string;
  command: readonly string[];
  env?: NodeJS.ProcessEnv;
  cwd?: string;
}

/** The command that runs a module of apps/cli, from source or built. The bundle must lie as deep as this file. */
export function nodeCommand(module: string): string[] {
  const url = new URL(`../${module}${extname(import.meta.url)}`, import.meta.url);
  return [process.execPath, fileURLToPath(url)];
}

/** One process of a local cluster. Its stderr goes to a file. */
export class ClusterChild {
  readonly role: ChildRole;
  readonly name: string;
  readonly logFile: string;
  /** Resolves with `exitReason`: a signal, an exit code, or why it could not be started. */
  readonly ended: Promise<string>;
  /** The first line of its stdout, which a role prints once it runs. */
  readyLine: string | undefined;
  exitReason: string | undefined;
  private readonly process: ChildProcess;

  constructor({ role, name, command: [program, ...args], env, cwd }: ChildSpec, logFile: string) {
    this.role = role;
    this.name = name;
    this.logFile = logFile;
    const log = openSync(logFile, "a", 0o600);
    this.process = spawn(program!, args, { env, cwd, ...DETACHED, stdio: ["ignore", "pipe", log] });
    closeSync(log);
    this.process.stdout!.setEncoding("utf8").on("data", (text: string) => (this.readyLine ??= text.split("\n")[0]));
    this.ended = new Promise<string>((resolve) => {
      this.process.on("error", (error) => resolve(error.message));
      this.process.on("exit", (code, signal) => resolve(signal ?? `exit code ${code}`));
    }).then((exitReason) => (this.exitReason = exitReason));
  }

  get pid(): number | undefined {
    return this.process.pid;
  }

  logTail(): string {
    return readFileSync(this.logFile, "utf8").trimEnd().split("\n").slice(-LOG_TAIL_LINES).join("\n");
  }

  async stop(): Promise<void> {
    this.process.kill("SIGTERM");
    // The user may have paused it with SIGSTOP, to try out a failure. Windows has no SIGCONT, and would throw.
    if (process.platform !== "win32") this.process.kill("SIGCONT");
    const timer = setTimeout(() => this.process.kill("SIGKILL"), STOP_MS);
    await this.ended;
    clearTimeout(timer);
  }
}

/** The processes of a local cluster, none of which outlives this one. */
export class ClusterChildren {
  readonly all: ClusterChild[] = [];
  private readonly logs: string;
  private readonly reaper: ChildProcess;

  constructor(logs: string) {
    this.logs = logs;
    mkdirSync(logs, { recursive: true });
    const [node, ...args] = nodeCommand("cluster/orphan-reaper");
    this.reaper = spawn(node!, args, { ...DETACHED, stdio: ["pipe", "ignore", "ignore"] });
    this.reaper.stdin!.on("error", () => undefined);
  }

  start(launch: ChildSpec): ClusterChild {
    const child = new ClusterChild(launch, join(this.logs, `${launch.name}.log`));
    this.all.push(child);
    const { pid } = child;
    const tell = (line: ReaperCommand): void => void this.reaper.stdin!.write(line);
    if (pid !== undefined) {
      tell(`+${pid}\n`);
      void child.ended.then(() => tell(`-${pid}\n`));
    }
    return child;
  }

  /** Gateways stop first, so that appends can finish. Orderers stop before storage, or they would see it as failed. */
  async stop(): Promise<void> {
    for (const role of ["gateway", "orderer", "storage", "nats"]) {
      await Promise.all(this.all.filter((child) => child.role === role).map((child) => child.stop()));
    }
    this.reaper.kill();
  }
}
