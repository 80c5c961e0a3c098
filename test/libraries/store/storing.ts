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

/**
 * Spies on a method of the book of the tenant's store "s", until the test ends. Other books are left out, since the
 * stores of earlier tests may still be compacting.
 */
export function spyOnStore(tenant: Tenant, method: "latest" | "page" | "read" | "tail" | "trim") {
  // oxlint-disable-next-line typescript/unbound-method
  const real = Book.prototype[method];
  const spy = vi.fn(real);
  const all = vi.spyOn(Book.prototype, method).mockImplementation(function (this: Book, ...args) {
    return (this.tenant.name === tenant.name && this.name === "s/$store" ? spy : real).apply(this, args);
  });
  defer(() => all.mockRestore());
  return spy;
}

export async function recordsIn(tenant: Tenant, store: string): Promise<number> {
  return (await tenant.book(`${store}/$store`).count()).count;
}
