/** A peer's client has a process of its own, so that neither side pays for the other's heap or async hooks. */
import { fork } from "node:child_process";
import { join } from "node:path";
import { defer } from "../../testbed/cleanup.ts";
import type { Run, Side, Way } from "./contest.ts";
import { installPackages } from "./provide.ts";

/** The process's first message. It then answers each `Order` with a `Run`. */
export interface Greeting {
  system: string;
  ways: string[];
  lone: string;
}

export interface Order {
  way: string;
  ms: number;
}

/** Runs a file of `peers/`, whose server keeps its data in `dir`. */
export async function startPeer(file: "bullmq" | "mongodb" | "dbos", dir: string, quick: boolean): Promise<Side> {
  await installPackages();
  const child = fork(join(import.meta.dirname, "peer-process.ts"), [file, dir, `${quick}`]);
  const exited = new Promise((resolve) => child.on("exit", resolve));
  defer(() => child.kill() && exited);

  const next = <Message>(): Promise<Message> =>
    new Promise((resolve, reject) => {
      child.once("message", (message) => resolve(message as Message));
      void exited.then(() => reject(new Error(`the process of ${file} ended; its reason is above`)));
    });
  const wayOf = (name: string): Way => ({
    name,
    run(ms) {
      // If it cannot be sent the process has ended, which `next` reports.
      child.send({ way: name, ms } satisfies Order, () => {});
      return next<Run>();
    },
  });
  const { system, ways, lone } = await next<Greeting>();
  return { system, ways: ways.map(wayOf), lone: wayOf(lone) };
}
