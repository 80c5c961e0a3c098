import { existsSync, readdirSync, rmSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { scratchDir } from "../../testbed/scratch.ts";
import { type ServerOptions, startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";

const PRELOAD = `--require ${JSON.stringify(join(import.meta.dirname, "hold.cjs"))}`;

/** A thread that ends while this looks counts as awake, and the next look does not list it. */
async function isAsleep(pid: number) {
  const threads = `/proc/${pid}/task`;
  const states = readdirSync(threads).map((id) => readFile(join(threads, id, "stat"), "utf8").catch(() => ""));
  return (await Promise.all(states)).every((state) => state.includes(") S "));
}

/**
 * Starts a server whose files can be harmed while it is at rest. A mapped file is checked before each use, so it must
 * not shrink during one, and a server also uses its files unasked.
 */
export async function startHoldableServer(options: ServerOptions) {
  const held = join(scratchDir(), "held");
  const NODE_OPTIONS = `${options.env?.NODE_OPTIONS ?? process.env.NODE_OPTIONS} ${PRELOAD}`;
  const server = await startServer({ ...options, env: { ...options.env, NODE_OPTIONS, HELD_FILE: held } });
  async function atRest(harm: () => void) {
    process.kill(server.pid, "SIGUSR2");
    await until("the server to be held, and its writes to end", () => existsSync(held) && isAsleep(server.pid));
    harm();
    rmSync(held);
  }
  return { server, atRest };
}
