import { Redis } from "ioredis";
import { Child } from "../../testbed/child.ts";
import { defer } from "../../testbed/cleanup.ts";
import { freePort } from "../../testbed/ports.ts";
import { provideProgram } from "../harness/provide.ts";

export interface RedisServer {
  version: string;
  port: number;
  pid: number;
  connect(options?: { enableAutoPipelining: boolean }): Redis;
}

/** A Redis that syncs before it answers, and does no snapshot or rewrite that would slow it. */
export async function startRedis(dir: string): Promise<RedisServer> {
  const port = await freePort();
  const settings = {
    bind: "127.0.0.1",
    port,
    dir,
    appendonly: "yes",
    appendfsync: "always",
    save: "",
    "auto-aof-rewrite-percentage": 0,
  };
  const args = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, `${value}`]);
  const child = new Child(await provideProgram("redis-server"), args);
  await child.printed(/Ready to accept connections/);
  return {
    version: /version=([\d.]+)/.exec(child.stdout)?.[1] ?? "",
    port,
    pid: child.pid,
    connect(options) {
      const redis = new Redis({ host: "127.0.0.1", port, ...options });
      defer(() => redis.disconnect());
      return redis;
    },
  };
}

export async function* readStream(redis: Redis, stream: string): AsyncIterable<Uint8Array> {
  for (let from = "-"; ;) {
    const entries = await redis.xrangeBuffer(stream, from, "+", "COUNT", 10_000);
    if (entries.length === 0) return;
    for (const [id, [, data = Buffer.alloc(0)]] of entries) {
      from = `(${id.toString()}`;
      yield data;
    }
  }
}
