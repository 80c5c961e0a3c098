import { randomInt } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";

/** Below the ports that the system hands out, and apart for each of Vitest's workers, so that none takes another's. */
const BLOCK = 2000;
const FIRST = 11_000 + (Number(process.env.VITEST_POOL_ID ?? 0) % 10) * BLOCK;

let turn = randomInt(BLOCK);

/** A loopback port that was free a moment ago, for programs that cannot be given port 0. */
export async function freePort(): Promise<number> {
  for (let tries = 0; tries < BLOCK; tries++) {
    const port = FIRST + (turn++ % BLOCK);
    if (await isFree(port)) return port;
  }
  throw new Error(`no port from ${FIRST} to ${FIRST + BLOCK - 1} is free`);
}

async function isFree(port: number): Promise<boolean> {
  const server = createServer().listen(port, "127.0.0.1");
  try {
    await once(server, "listening");
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "EADDRINUSE") return false;
    throw error;
  }
  await once(server.close(), "close");
  return true;
}
