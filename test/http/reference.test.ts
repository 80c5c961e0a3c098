import { readFileSync } from "node:fs";
import { delimiter, dirname } from "node:path";
import { expect, test } from "vitest";
import { LOG_READ_QUERY, READ_QUERY } from "../../apps/gateway/http/read-query.ts";
import { CALL_ROUTES } from "../../apps/gateway/http/routes/calls.ts";
import { LIBRARY_ROUTES } from "../../apps/gateway/http/routes/libraries.ts";
import { QUEUE_ROUTES } from "../../apps/gateway/http/routes/queues.ts";
import { SERVICE_ROUTES } from "../../apps/gateway/http/routes/services.ts";
import { ERROR_STATUS } from "../../packages/wire/errors.ts";
import { Child } from "../../testbed/child.ts";
import { programPath } from "../../testbed/programs.ts";
import { startGateway } from "./gateway.ts";

const reference = readFileSync(new URL("../../docs/http.md", import.meta.url), "utf8");

test("the reference lists every error code with its status, and no other", () => {
  const rows = Array.from(reference.matchAll(/^\| (\d{3}) \| `(\w+)`/gm), ([, status, code]) => [code, Number(status)]);
  expect(Object.fromEntries(rows)).toEqual(ERROR_STATUS);
});

test("the reference lists every JSON route, and every parameter of a read", () => {
  for (const { method, path } of [...CALL_ROUTES, ...LIBRARY_ROUTES, ...QUEUE_ROUTES, ...SERVICE_ROUTES]) {
    const short = path
      .replace("/v1/tenants/:tenant", "T")
      .replace("T/books/:book", "B")
      .replaceAll(/:(\w+)/g, "{$1}");
    expect(reference).toContain(` \`${method} ${short}\``);
  }
  for (const name of Object.keys({ ...READ_QUERY, ...LOG_READ_QUERY })) expect(reference).toContain(`| \`${name}\``);
});

test("the reference's first example runs as it stands", async () => {
  const { url, admin } = await startGateway();
  const PATH = [dirname(programPath("curl")), process.env.PATH].join(delimiter);
  const env = { PATH, WEFTLOG_URL: url, WEFTLOG_TOKEN: admin, no_proxy: "*" };
  const shell = new Child("sh", ["-ec", /```sh\n(.*?)```/s.exec(reference)![1]!], { env, group: true });
  await shell.printed(/^data: .*"total":12/m);
  expect(shell.stdout).toContain('"data":{"total":12}}],"cursor"');
});
