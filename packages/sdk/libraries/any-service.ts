/**
 * Lists, describes and rewinds services, for the gateway and the CLI. They import it lazily, since it loads RxJS,
 * the SDK and the libraries.
 */
import type { Client } from "../index.ts";
import { checkName, invalid } from "../internal.ts";
import { describeFunction, functions } from "./functions/all-tenants-functions.ts";
import { queue } from "./queue/all-tenants-queue.ts";
import { checkDescribeOptions, type DescribeServiceOptions, type ServiceDescription } from "./service/describe.ts";
import { reachOf, type ServiceIdentity } from "./service/service-book.ts";
import { consumerGroup, processor, type RewindOptions } from "./streams/index.ts";

export { COUNTS_AT_ONCE } from "./service/describe.ts";
export { listServices } from "./service/listing.ts";

/** A prefix that is left out is the token's. Without `function`, an app is described with all its functions. */
export type ServiceAddress = Omit<ServiceIdentity, "tenantPrefix"> & { tenantPrefix?: string | undefined };

export async function describeAnyService(
  client: Client,
  address: ServiceAddress,
  options: DescribeServiceOptions,
): Promise<ServiceDescription> {
  const { kind, name, function: served, book, bookPrefix, tenantPrefix: prefix, log } = address;
  const all = client.allTenants({ prefix, log });
  if (served !== undefined && kind !== "function") throw invalid("function", 'is only for the kind "function"');
  if (kind === "group" || kind === "processor") {
    const source = book === undefined ? all : all.book(book);
    const handle =
      kind === "group" ? consumerGroup(source, name, { bookPrefix }) : processor(source, name, { bookPrefix });
    return handle.describe(options);
  }
  if ((book ?? bookPrefix) !== undefined) {
    throw invalid(book === undefined ? "bookPrefix" : "book", "is only for a group or a processor");
  }
  if (served === undefined) return (kind === "queue" ? queue(all, name) : functions(all, name)).describe(options);
  checkName("name", "name", name);
  checkName("name", "function", served);
  checkDescribeOptions(options);
  return describeFunction(await reachOf(all, options.signal), name, served, options);
}

export function rewindService(
  client: Client,
  { name, book, bookPrefix, tenantPrefix: prefix, log }: Omit<ServiceAddress, "kind" | "function">,
  options: RewindOptions,
): Promise<{ tenants: number }> {
  const all = client.allTenants({ prefix, log });
  return consumerGroup(book === undefined ? all : all.book(book), name, { bookPrefix }).rewind(options);
}
