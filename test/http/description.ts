import type { Gateway } from "./gateway.ts";

/** The paths of /openapi.json, with each reference replaced by what it names. */
export async function describedPaths(gateway: Gateway) {
  const { text, body } = await gateway.ask("GET", "/openapi.json", { token: null });
  const resolve = (_key, value) => {
    if (value?.$ref === undefined) return value;
    const [kind, name] = value.$ref.split("/").slice(2);
    return JSON.parse(JSON.stringify(body.components[kind][name]), resolve);
  };
  return JSON.parse(text, resolve).paths;
}
