/** What a generator of clients needs. routes.test.ts holds real requests and replies against the description. */
import { expect, test } from "vitest";
import { describeApi } from "../../apps/gateway/openapi/describe.ts";

const { paths, components } = JSON.parse(JSON.stringify(describeApi()));
const ref = (name) => ({ $ref: `#/components/schemas/${name}` });

function objectsIn(value) {
  return typeof value === "object" && value !== null ? [value, ...Object.values(value).flatMap(objectsIn)] : [];
}

test("every integer that can pass 32 bits says so", () => {
  const integers = objectsIn([paths, components]).filter(({ type }) => [type].flat().includes("integer"));
  expect(integers.filter(({ format, maximum }) => format !== "int64" && !(maximum < 2 ** 31))).toEqual([]);
  expect(components.schemas.Record.properties.seq.format).toBe("int64");
  expect(components.schemas.Usage.properties.storedBytes.format).toBe("int64");
});

test("every object has a name, and each name is used", () => {
  const { schemas, ...others } = components;
  const fields = Object.values(schemas).flatMap(({ properties }) => Object.values(properties));
  const unnamed = objectsIn([paths, others, fields]).filter(
    ({ properties = {} }) => Object.keys(properties).length > 0,
  );
  expect(unnamed).toEqual([]);
  const used = objectsIn([paths, components]).flatMap(({ $ref }) => $ref?.split("#/components/schemas/")[1] ?? []);
  expect(new Set(used)).toEqual(new Set(Object.keys(schemas)));
  expect(schemas.Page.properties.records.items).toEqual(ref("Record"));
  expect(schemas.Tenants.properties.tenants.items).toEqual(ref("Tenant"));
  expect(schemas.TenantUpdateRequest.properties.quota).toEqual({ anyOf: [ref("Quota"), { type: "null" }] });
});

test("the stream operations have their bodies and parameters", () => {
  const { put, post, get } = paths["/v1/tenants/{tenant}/streams/{path}"];
  for (const { content } of [put.requestBody, post.requestBody, get.responses[200]]) {
    expect(content).toMatchObject({ "application/json": { schema: {} }, "*/*": { schema: { format: "binary" } } });
  }
  expect(get.parameters).toContainEqual(expect.objectContaining({ name: "offset", in: "query" }));
  expect(post.responses[204].headers).toHaveProperty("Stream-Next-Offset");
});
