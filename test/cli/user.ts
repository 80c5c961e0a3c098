import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { runCli, startCli } from "../../testbed/cli.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import type { Server } from "../../testbed/server.ts";

/** The command line as one user of one server sees it. */
export function cliOf({ url, token }: Pick<Server, "url" | "token">) {
  const env = { WEFTLOG_URL: url, WEFTLOG_TOKEN: token };
  const run = (args: string[], input?: string | Uint8Array) => runCli(args, { env, input });
  const ok = async (args: string[], input?: string | Uint8Array) => {
    const { code, stdout, stderr } = await run(args, input);
    expect(code, stderr).toBe(0);
    return stdout;
  };
  return {
    env,
    run,
    ok,
    start: (args: string[]) => startCli(args, { env }),
    json: async (args: string[], input?: string | Uint8Array) => JSON.parse(await ok([...args, "--json"], input)),
    records: async (args: string[]) => {
      const lines = (await ok(["read", ...args])).split("\n").filter(Boolean);
      return lines.map((line) => JSON.parse(line));
    },
  };
}

export type Cli = ReturnType<typeof cliOf>;

export function words(text: string): string[] {
  return text.split(" ");
}

export function fileOf(name: string, content: string | Uint8Array): string {
  const path = join(scratchDir(), name);
  writeFileSync(path, content);
  return path;
}
