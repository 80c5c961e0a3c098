import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { CALL_ROUTES } from "../../apps/gateway/http/call-routes.ts";
import { READ_QUERY } from "../../apps/gateway/http/read-query.ts";
import { ERROR_STATUS } from "../../packages/wire/errors.ts";

const reference = readFileSync(new URL("../../docs/http.md", import.meta.url), "utf8");

test("the reference lists every error code with its status, and no other", () => {
  const rows = Array.from(reference.matchAll(/^\| (\d{3}) \| `(\w+)`/gm), ([, status, code]) => [code, Number(status)]);
  expect(Object.fromEntries(rows)).toEqual(ERROR_STATUS);
});

test("the reference lists every route of a call, and every parameter of a read", () => {
  for (const { method, path } of CALL_ROUTES) {
    const short = path.replace("/v1/tenants/:tenant", "T").replace("T/books/:book", "B").replace(":id", "{id}");
    expect(reference).toContain(`| \`${method} ${short}\``);
  }
  for (const name of Object.keys(READ_QUERY)) expect(reference).toContain(`| \`${name}\``);
});
