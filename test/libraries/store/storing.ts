import { beforeAll, vi } from "vitest";
import { open } from "../../../apps/embedded/index.ts";
import { Book } from "../../../packages/sdk/handles/book.ts";
import type { Client, Tenant } from "../../../packages/sdk/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { scratchDir } from "../../../testbed/scratch.ts";

/** One embedded log for the file. Gives the way to make a tenant on it. */
export function sharedLog(): () => Promise<Tenant> {
  let client: Client;
  let tenants = 0;
  beforeAll(async () => {
    client = await open({ data: scratchDir() });
    defer(() => client.close());
  });
  return async () => {
    const tenant = client.tenant(`t${++tenants}`);
    await tenant.create();
    return tenant;
  };
}

/** Spies on a method of every book, until the test ends. */
export function spyOnBooks<Method extends "latest" | "page" | "read" | "tail" | "trim">(method: Method) {
  const spy = vi.spyOn(Book.prototype, method);
  defer(() => spy.mockRestore());
  return spy;
}

export async function recordsIn(tenant: Tenant, store: string): Promise<number> {
  return (await tenant.book(`${store}/$store`).count()).count;
}
