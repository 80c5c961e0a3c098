/** The other end of `peer.ts`. However it ends, it first stops the peer's server. */
import { cleanUp } from "../../testbed/cleanup.ts";
import type { Side } from "./contest.ts";
import type { Greeting, Order } from "./peer.ts";

let ending: Promise<void> | undefined;
const end = (): void => void (ending ??= cleanUp().finally(() => process.exit()));
for (const event of ["disconnect", "SIGINT", "SIGTERM"]) process.on(event, end);
process.on("uncaughtException", (error) => {
  console.error(error);
  end();
});

const [file, dir = "", quick] = process.argv.slice(2);
// The path is computed, which keeps the type checker from following it to packages that may be absent.
const peer = (await import(`../peers/${file}.ts`)) as { start(dir: string, quick: boolean): Promise<Side> };
const { system, ways, lone } = await peer.start(dir, quick === "true");

process.on("message", async ({ way, ms }: Order) => {
  process.send!(await [...ways, lone].find(({ name }) => name === way)!.run(ms));
});
process.send!({ system, ways: ways.map(({ name }) => name), lone: lone.name } satisfies Greeting);
