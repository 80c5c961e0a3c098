import { beforeAll, expect, test } from "vitest";
import { CLI_MAIN } from "../../testbed/checkout.ts";
import { Child } from "../../testbed/child.ts";
import { startServer } from "../../testbed/server.ts";
import { clientOf, makeBook } from "../forgetting/disk.ts";
import { cliOf } from "./user.ts";

let server, client;
beforeAll(async () => {
  server = await startServer();
  client = await clientOf(server);
});

/** Types `keys` once it is asked. With none, a question would wait until the test times out. */
async function onTerminal(line, keys?) {
  const env = { ...cliOf(server).env, NODE: process.execPath, MAIN: CLI_MAIN, SHELL: "/bin/sh" };
  const terminal = new Child("script", ["-qec", `"$NODE" "$MAIN" ${line}`, "/dev/null"], { env });
  if (keys !== undefined) {
    await terminal.printed(/\[y\/N\] /);
    terminal.process.stdin.write(keys);
  }
  return { code: (await terminal.exited).code, shown: terminal.stdout };
}

test.each([
  ["tenant delete kept", "\n", 'Delete tenant "kept" with'],
  ["book delete b --tenant kept", "no\n", 'Delete book "b" of tenant "kept"'],
  ["book trim b --tenant kept --through 999", "\u0004", 'Trim book "b" of tenant "kept" through seq 999?'],
  ["group delete 'g\u009b' --tenant kept", "n\n", 'Delete group "g\\u009b"'],
  ["processor delete p --tenant kept", "yesterday\n", 'Delete processor "p"'],
  ["clock confirm", "n\n", "Let retention remove"],
])("`weftlog %s` asks on a terminal, and %j changes nothing", async (line, keys, question) => {
  const book = await makeBook(client, "kept", "b");
  await book.append({ data: 1 });
  const { code, shown } = await onTerminal(line, keys);
  expect([code, shown]).toEqual([1, expect.stringContaining(question)]);
  expect(shown).toContain("nothing was changed");
  expect(await book.get({ linearizable: true })).toMatchObject({ floor: 0 });
});

test.each([
  ["", "Y\n"],
  ["--yes", undefined],
  ["--json", undefined],
  ["< /dev/null", undefined],
  ["| cat", undefined],
])("`weftlog tenant delete NAME %s` deletes, given the keys %j", async (rest, keys) => {
  await client.tenant("doomed").create();
  expect((await onTerminal(`tenant delete doomed ${rest}`, keys)).code).toBe(0);
  await expect(client.tenant("doomed").get()).rejects.toMatchObject({ code: "not_found" });
});
