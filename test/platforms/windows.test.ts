import { cpSync, existsSync, mkdirSync, readFileSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../testbed/checkout.ts";
import { succeed } from "../../testbed/child.ts";
import { runCli } from "../../testbed/cli.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { dataOf, range } from "../client/records.ts";
import { clientOf, filesWith, makeBook } from "../forgetting/disk.ts";
import { startHoldableServer } from "../forgetting/holdable.ts";
import { imitating } from "./imitating.ts";

const WINDOWS = imitating("windows");

test("a server reclaims under reads, rebuilds its index, and is backed up and restored", async () => {
  const { server, atRest } = await startHoldableServer({ env: WINDOWS });
  const client = await clientOf(server);
  const book = await makeBook(client, "acme", "book");
  await book.append(range(100).map((data) => ({ data })));
  const erased = await makeBook(client, "erased", "a-name-to-erase");
  await erased.setAux((await erased.append({ data: 1 })).last, "view", "a-name-to-erase");
  await client.tenant("erased").delete();
  let isReclaimed = false;
  const read = async () => {
    expect((await book.count()).count).toBe(100);
    return isReclaimed;
  };
  const reading = until("the reclaim", read, undefined, 10);
  await Promise.all([reading, client.reclaim().then(() => (isReclaimed = true))]);
  expect(filesWith(server.data, "a-name-to-erase")).toEqual([]);

  await atRest(() => truncateSync(join(server.data, "index", "0.mdb")));
  await makeBook(client, "acme", "after-the-damage");
  const [backup, data] = [scratchDir(), scratchDir()];
  const env = { ...WINDOWS, WEFTLOG_URL: server.url, WEFTLOG_TOKEN: server.token };
  for (const args of [
    ["backup", backup],
    ["tenant", "export", "acme", join(scratchDir(), "file")],
    ["restore", backup, "--data", data],
  ]) {
    expect(await runCli(args, { env })).toMatchObject({
      code: 0,
      stderr: expect.not.stringContaining("Windows refuses"),
    });
  }
  expect(await server.stop()).toEqual({ code: 0, signal: null });
  expect(server.output()).not.toContain("Windows refuses");
  const restored = await clientOf(await startServer({ data }));
  expect(await dataOf(restored.tenant("acme").book("book").read())).toEqual(range(100));
});

test("the build's steps run npm and the compiler through a shell", async () => {
  const checkout = scratchDir();
  const write = (path, text) => writeFileSync(join(checkout, path), text, { mode: 0o755 });
  for (const folder of ["scripts", "node_modules/.bin", "dist"]) mkdirSync(join(checkout, folder), { recursive: true });
  for (const name of ["build.mjs", "steps.mjs"]) cpSync(join(ROOT, "scripts", name), join(checkout, "scripts", name));
  for (const name of ["npm", "tsc"]) write(`node_modules/.bin/${name}`, `#!/bin/sh\necho ${name} >> ran\n`);
  for (const name of ["bundle.mjs", "bundle-console.mjs"]) write(`scripts/${name}`, "");
  for (const name of ["package", "package-lock", "tsconfig"]) write(`${name}.json`, '{ "bin": {}, "include": [] }');
  await succeed(process.execPath, [join(checkout, "scripts/build.mjs"), "--install"], { env: WINDOWS });
  expect(readFileSync(join(checkout, "ran"), "utf8")).toBe("npm\ntsc\n");
});

test("the package's scripts use only commands and syntax that cmd.exe has", () => {
  const { scripts } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
  for (const command of Object.values(scripts).flatMap((script) => script.split(" && "))) {
    expect(command).toMatch(/^[\w ./=-]+$/);
    const [name] = command.split(" ");
    // cmd.exe looks in the working folder first, and npm gives each package's command a batch file.
    const places = [`${name}.cmd`, `node_modules/.bin/${name}`];
    expect(name === "node" || places.some((place) => existsSync(join(ROOT, place))), command).toBe(true);
  }
});
