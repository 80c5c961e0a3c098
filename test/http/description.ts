import type { Paths } from "../misbehaving/requests.ts";

/** The paths of `/openapi.json`, with each reference replaced by what it refers to. */
function resolvedPaths(text: string): Paths {
  const { components } = JSON.parse(text);
  const resolve = (_key: string, value?: { $ref?: string }): unknown => {
    if (value?.$ref === undefined) return value;
    const [kind, name] = value.$ref.split("/").slice(2);
    return JSON.parse(JSON.stringify(components[kind!][name!]), resolve);
  };
  return JSON.parse(text, resolve).paths;
}

export async function describedPaths({ url }: { url: string }): Promise<Paths> {
  return resolvedPaths(await (await fetch(`${url}/openapi.json`)).text());
}
