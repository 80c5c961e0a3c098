import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { defer } from "./cleanup.ts";
import { until } from "./until.ts";

export interface ChildOptions {
  /** Added to this process's environment, less its `WEFTLOG_` settings. `undefined` removes a variable. */
  env?: Record<string, string | undefined> | undefined;
  cwd?: string | undefined;
  /** Gives the child a process group, all of which is killed at the end. For shells and npm, which have children. */
  group?: boolean | undefined;
  /** Whom it runs as. Only root can choose. */
  user?: { uid: number; gid: number } | undefined;
}

export interface Exit {
  code: number | null;
  signal: NodeJS.Signals | null;
}

export interface Outcome extends Exit {
  stdout: string;
  stderr: string;
}

const running = new Set<Child>();
process.on("exit", () => {
  for (const child of running) child.destroy();
});

/** A process whose output is kept, and which is killed when the test ends. */
export class Child {
  readonly process: ChildProcessWithoutNullStreams;
  /** Resolves once it has ended and all its output is read. */
  readonly exited: Promise<Exit>;
  stdout: string = "";
  stderr: string = "";
  readonly #command: string;
  readonly #group: boolean;

  constructor(command: string, args: readonly string[], { env, cwd, group = false, user }: ChildOptions = {}) {
    const isInherited = (name: string): boolean =>
      // Given more authorities, Node reads all of them at every start. Only a program such as npm needs the machine's.
      !name.startsWith("WEFTLOG_") && (name !== "NODE_EXTRA_CA_CERTS" || command !== process.execPath);
    const inherited = Object.entries(process.env).filter(([name]) => isInherited(name));
    this.#command = [command, ...args].join(" ");
    this.#group = group;
    this.process = spawn(command, args, {
      cwd,
      env: { ...Object.fromEntries(inherited), ...env },
      detached: group,
      ...user,
    });
    this.process.stdout.setEncoding("utf8").on("data", (text: string) => (this.stdout += text));
    this.process.stderr.setEncoding("utf8").on("data", (text: string) => (this.stderr += text));
    this.process.on("error", (error) => (this.stderr += `${error.message}\n`));
    // A child may end without reading its input.
    this.process.stdin.on("error", () => {});
    running.add(this);
    this.exited = new Promise((resolve) => {
      this.process.on("close", (code, signal) => {
        running.delete(this);
        resolve({ code, signal });
      });
    });
    defer(() => {
      this.destroy();
      return this.exited;
    });
  }

  get pid(): number {
    if (this.process.pid === undefined) throw new Error(`could not start ${this.#command}`);
    return this.process.pid;
  }

  get running(): boolean {
    return running.has(this);
  }

  output(): string {
    return this.stdout + this.stderr;
  }

  /** Waits for `pattern` in the output. Fails, with the output, if the process ends first. */
  printed(pattern: RegExp, timeoutMs?: number): Promise<RegExpExecArray> {
    const probe = (): RegExpExecArray | null => {
      const match = pattern.exec(this.stdout) ?? pattern.exec(this.stderr);
      if (match || this.running) return match;
      const status = this.process.exitCode ?? this.process.signalCode;
      throw new Error(`${this.#command} ended (${status}) before printing ${pattern}:\n${this.output()}`);
    };
    // A short, even pause, since benchmarks time a start by this wait.
    return until(`${this.#command} to print ${pattern}`, probe, timeoutMs, 10);
  }

  destroy(): void {
    if (!this.running || this.process.pid === undefined) return;
    try {
      process.kill(this.#group ? -this.pid : this.pid, "SIGKILL");
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ESRCH") throw error;
    }
  }
}

export interface RunOptions extends ChildOptions {
  input?: string | Uint8Array | undefined;
}

/** Runs a program to its end. */
export async function run(command: string, args: readonly string[], options: RunOptions = {}): Promise<Outcome> {
  const child = new Child(command, args, options);
  child.process.stdin.end(options.input);
  return { ...(await child.exited), stdout: child.stdout, stderr: child.stderr };
}

/** Runs a program that must succeed, and gives its standard output. */
export async function succeed(command: string, args: readonly string[], options: RunOptions = {}): Promise<string> {
  const { code, signal, stdout, stderr } = await run(command, args, options);
  if (code !== 0) throw new Error(`${command} ${args.join(" ")} failed (${code ?? signal}):\n${stdout}${stderr}`);
  return stdout;
}
