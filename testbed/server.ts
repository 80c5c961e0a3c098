import { readFileSync } from "node:fs";
import { join } from "node:path";
import { CLI_MAIN } from "./checkout.ts";
import { Child, type ChildOptions, type Exit } from "./child.ts";
import { cliEntry } from "./cli.ts";
import { scratchDir } from "./scratch.ts";

export interface ServerOptions {
  /** By default a new scratch folder. */
  data?: string;
  /** By default a free one. */
  port?: number;
  args?: readonly string[];
  env?: ChildOptions["env"];
  /** A command to put in front. It must become the server, as `env`, `prlimit` and `strace -D` do. */
  wrap?: readonly string[];
}

export interface Server {
  readonly url: string;
  readonly port: number;
  /** The admin's. */
  readonly token: string;
  readonly data: string;
  /** Of the present run. */
  readonly pid: number;
  readonly exited: Promise<Exit>;
  /** What every run so far has printed: its stdout, then its stderr. */
  output(): string;
  /** Sends a signal, by default SIGKILL, and waits for the end. To pause a server use `process.kill`. */
  kill(signal?: NodeJS.Signals): Promise<Exit>;
  /** Sends SIGTERM and waits for the end. */
  stop(): Promise<Exit>;
  /** Stops it if it still runs, then serves the same folder on the same port. Gives this same object. */
  restart(changes?: Pick<ServerOptions, "args" | "env" | "wrap">): Promise<Server>;
}

export const LISTENING: RegExp = /listening on (https?:\/\/\S+:(\d+))\S*\s/;

/** Runs the built `weftlog serve` until the test ends. */
export async function startServer(options: ServerOptions = {}): Promise<Server> {
  const data = options.data ?? scratchDir();
  let child = launch({ ...options, data });
  let earlierOutput = "";
  const [, url = "", port] = await child.printed(LISTENING);

  const server: Server = {
    url,
    port: Number(port),
    token: options.env?.WEFTLOG_ADMIN_TOKEN ?? readFileSync(join(data, "admin-token"), "utf8").trim(),
    data,
    get pid() {
      return child.pid;
    },
    get exited() {
      return child.exited;
    },
    output: () => earlierOutput + child.output(),
    kill(signal = "SIGKILL") {
      child.process.kill(signal);
      return child.exited;
    },
    stop: () => server.kill("SIGTERM"),
    async restart(changes) {
      await server.stop();
      earlierOutput += child.output();
      child = launch({ ...options, ...changes, data, port: server.port });
      await child.printed(LISTENING);
      return server;
    },
  };
  return server;
}

function launch({ data, port = 0, args = [], env, wrap = [] }: ServerOptions & { data: string }): Child {
  // A wrapper may count or limit the files that the server writes.
  const entry = wrap.length > 0 ? CLI_MAIN : cliEntry({ env });
  const [command, ...rest] = [...wrap, process.execPath, entry, "serve", "--data", data, "--port", `${port}`];
  return new Child(command, [...rest, ...args], { env });
}
