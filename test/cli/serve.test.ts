import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { runCli, startCli } from "../../testbed/cli.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { LISTENING, startServer } from "../../testbed/server.ts";
import { cliOf, fileOf, words } from "./user.ts";

test("serves ./data, and a local command finds its port and token there", async () => {
  const cwd = scratchDir();
  const server = startCli(["serve"], {
    cwd,
    env: { WEFTLOG_PORT: "0", WEFTLOG_CORS: "https://a.test,https://b.test" },
  });
  const [, url] = await server.printed(LISTENING);
  expect(statSync(join(cwd, "data/admin-token")).mode & 0o777).toBe(0o600);
  expect(await runCli(words("tenant create acme"), { cwd })).toMatchObject({
    code: 0,
    stdout: 'Created tenant "acme".\n',
  });
  const reply = await fetch(`${url}/healthz`, { headers: { origin: "https://b.test" } });
  expect(reply.headers.get("access-control-allow-origin")).toBe("https://b.test");
  server.process.kill("SIGINT");
  expect(await server.exited).toEqual({ code: 0, signal: null });
  expect(existsSync(join(cwd, "data/server.json"))).toBe(false);
});

test("says what to paste without the token, and stops on SIGTERM while a reader follows", async () => {
  const server = await startServer();
  const cli = cliOf(server);
  await cli.ok(words("import - --tenant t --book b"), "{}");
  await cli.start(words("read --tenant t --book b --follow")).printed(/"seq"/);
  expect(await server.stop()).toEqual({ code: 0, signal: null });
  expect(server.output()).toContain(`WEFTLOG_TOKEN="$(cat ${server.data}/admin-token)"`);
  expect(server.output()).not.toContain(server.token);
});

test("refuses a taken port, a locked directory and an unusable certificate", async () => {
  const server = await startServer();
  const taken = await runCli(["serve", "--data", scratchDir(), "--port", `${server.port}`]);
  expect(taken).toMatchObject({ code: 1, stderr: expect.stringMatching(/port \d+ .* already in use.*--port/) });
  const locked = await runCli(["serve", "--data", server.data, "--port", "0"]);
  expect(locked).toMatchObject({ code: 1, stderr: expect.stringContaining(server.data) });
  const pem = fileOf("cert.pem", "not a certificate");
  const tls = await runCli(["serve", "--data", scratchDir(), "--port", "0", "--tls-cert", pem, "--tls-key", pem]);
  expect(tls).toMatchObject({ code: 1, stderr: expect.stringContaining("cannot use the TLS certificate") });
  expect((await runCli(["status", "--data", server.data])).code).toBe(0);
});

test("a token left over from another server is named as the cause", async () => {
  const server = await startServer();
  const refused = await runCli(["status", "--data", server.data], { env: { WEFTLOG_TOKEN: "that-of-another-server" } });
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining("WEFTLOG_TOKEN; unset that") });
});

test("keeps the admin token from a URL that is not loopback, and from the port of a killed server", async () => {
  const server = await startServer();
  // This address reaches the same server, but is not loopback by name.
  const other = await runCli(["status", "--data", server.data, "--url", `http://0.0.0.0:${server.port}`]);
  expect(other).toMatchObject({ code: 2, stderr: expect.stringContaining("set WEFTLOG_TOKEN") });
  await server.kill();
  const stale = await runCli(["status"], { env: { WEFTLOG_DATA: server.data } });
  expect(stale).toMatchObject({ code: 3, stderr: expect.stringContaining("is not running") });
});

test("the demo sums what its subscribers received, and leaves nothing behind", async () => {
  const temporary = scratchDir();
  const options = { cwd: temporary, env: { TMPDIR: temporary } };
  const { code, stdout } = await runCli(["demo"], options);
  expect(code).toBe(0);
  expect(stdout).toContain("FAA Wildlife Strike Database");
  expect(stdout).toContain("46 tenants, 10,000 records, total cost $40,545,276");
  const result = JSON.parse((await runCli(["demo", "--json"], options)).stdout);
  expect(result).toMatchObject({ tenants: 46, records: 10_000, total: 40_545_276 });
  expect(readdirSync(temporary)).toEqual([]);
});
