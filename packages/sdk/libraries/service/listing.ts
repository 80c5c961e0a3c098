import { mapConcurrently } from "../../../primitives/map-concurrently.ts";
import type { Abortable, AllTenants, BookInfo, Tenant } from "../../index.ts";
import {
  checkFields,
  checkInteger,
  hasCode,
  invalid,
  readChanges,
  SERVICE_KINDS,
  servicesTenant,
  TENANTS_MARK,
  type WatchedStream,
} from "../../internal.ts";
import { consumerBookName, functionQueueName, queueBookName } from "../bookkeeping/book-names.ts";
import { reworded } from "../bookkeeping/reworded.ts";
import { messageOfError } from "../handlers/error-name.ts";
import { isAllTenants } from "./options.ts";
import { controlBookName, type Reach, type ServiceIdentity } from "./service-book.ts";

const IDENTITY_FIELDS = ["kind", "name", "function", "book", "bookPrefix", "tenantPrefix", "log"] as const;
const TENANTS_AT_ONCE = 32;

export interface ServiceInfo extends ServiceIdentity {
  createdAt: string;
  /** The name of its control book, by which lists are sorted. */
  controlBook: string;
}

export interface ListServicesOptions extends Abortable {
  /** For paging: the `controlBook` of the last item of the previous page. */
  after?: string | undefined;
  limit?: number | undefined;
}

/** Lists the groups, processors, queues and functions that run across tenants, within the handle's prefix. */
export async function* listServices(
  all: AllTenants,
  options: ListServicesOptions = {},
): AsyncGenerator<ServiceInfo, void> {
  if (!isAllTenants(all)) throw invalid("all", "must be the handle that client.allTenants() gives");
  checkFields("options", options, ["after", "limit", "signal"]);
  checkInteger("limit", options.limit, 1);
  let left = options.limit ?? Infinity;
  for await (const service of servicesUnder(all, undefined, options)) {
    if (!service.tenantPrefix.startsWith(all.prefix ?? "")) continue;
    yield service;
    if (--left === 0) return;
  }
}

/** The services whose books in a tenant start with `prefix`. */
export async function* servicesUnder(
  all: AllTenants,
  prefix: string | undefined,
  { after, signal }: ListServicesOptions,
): AsyncGenerator<ServiceInfo, void> {
  const options = { prefix, contains: TENANTS_MARK, hidden: true, linearizable: true, after, signal };
  for await (const info of servicesTenant(all).books(options)) {
    const service = serviceOf(info);
    if (service !== undefined) yield service;
  }
}

/**
 * Any worker's token can write a shared book's metadata. A book that names no service must not spoil everyone's list.
 * Rights go by the book's name, so the metadata counts only if it leads to that name.
 */
function serviceOf({ name: controlBook, createdAt, metadata }: BookInfo): ServiceInfo | undefined {
  const service = Object(metadata?.service) as ServiceIdentity;
  const fields = IDENTITY_FIELDS.map((field) => [field, service[field]]).filter(([, value]) => value !== undefined);
  const isWhole =
    SERVICE_KINDS.includes(service.kind) && service.name !== undefined && service.tenantPrefix !== undefined;
  if (!isWhole || fields.some(([, value]) => typeof value !== "string")) return undefined;
  if (controlBookName(tenantBookOf(service), service) !== controlBook) return undefined;
  return { ...(Object.fromEntries(fields) as ServiceIdentity), createdAt, controlBook };
}

/** The name of the library's book in each tenant. */
function tenantBookOf({ kind, name, function: served = "", book, bookPrefix = "" }: ServiceIdentity): string {
  if (kind === "queue") return queueBookName(name);
  if (kind === "function") return queueBookName(functionQueueName(name, served));
  return consumerBookName(book ?? bookPrefix, kind, name);
}

/** Calls `use` for each tenant that has a record in one of the streams. An error stops no other tenant's call. */
export async function forEachTenant(
  { all, logs }: Reach,
  streams: WatchedStream[],
  use: (tenant: Tenant) => Promise<unknown>,
  signal: AbortSignal | undefined,
): Promise<number> {
  const names = new Set<string>();
  for (const log of logs) {
    for (let after: number | undefined = 0; after !== undefined;) {
      const page = await readChanges(all, { log, after, streams, signal });
      for (const { name } of page.tenants) names.add(name);
      after = page.more ? page.cursor : undefined;
    }
  }
  const failures: { name: string; error: unknown }[] = [];
  await mapConcurrently([...names], TENANTS_AT_ONCE, (name) =>
    use(all.tenant(name)).catch((error: unknown) => {
      signal?.throwIfAborted();
      if (!hasCode(error, "not_found")) failures.push({ name, error });
    }),
  );
  if (failures[0] === undefined) return names.size;
  const { name, error: cause } = failures[0];
  const message = `it failed for ${failures.length} of ${names.size} tenants, as for ${JSON.stringify(name)}: `;
  throw reworded(cause, message + messageOfError(cause));
}
