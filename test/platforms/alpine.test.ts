import { expect, test } from "vitest";
import { runCli } from "../../testbed/cli.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { imitating } from "./imitating.ts";

const ALPINE = imitating("alpine");
const WITHOUT_COMMANDS = { PATH: "" };

async function refusalOf(data, env) {
  const { code, stderr } = await runCli(["verify", "--data", data], { env });
  return code === 0 ? undefined : stderr;
}

test("without the addon a directory has one user at a time, and is freed when that dies", async () => {
  const server = await startServer({ env: ALPINE });
  for (const env of [ALPINE, {}]) expect(await refusalOf(server.data, env)).toContain("is locked by a running Weftlog");
  await server.kill();
  await server.restart({ env: {} });
  for (const env of [ALPINE, WITHOUT_COMMANDS]) expect(await refusalOf(server.data, env)).toContain("is locked");
});

test("with no way to lock a directory, a server refuses to start and says what to install", async () => {
  const { code, stderr } = await runCli(["serve", "--data", scratchDir()], { env: { ...ALPINE, ...WITHOUT_COMMANDS } });
  expect([code, stderr]).toEqual([1, expect.stringContaining("Install the flock command")]);
});
