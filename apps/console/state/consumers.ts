/** The routes and addresses of groups, processors and services, and the loading of their lists with their health. */
import type {
  GroupDescription,
  GroupInfo,
  Health,
  ServiceDescription,
  ServiceInfo,
} from "../../../packages/sdk/libraries/streams/index.ts";
import { hasCode, WeftlogError } from "../../../packages/wire/errors.ts";
import { linkTo } from "./address.ts";
import { path, type QueryParams, withQuery } from "./api.ts";
import type { Get } from "./polling.ts";

export type GroupKind = "group" | "processor";

export interface GroupAddress {
  tenant: string;
  kind: GroupKind;
  name: string;
  book?: string | undefined;
  bookPrefix?: string | undefined;
}

export const SERVICE_FIELDS = ["function", "book", "bookPrefix", "tenantPrefix", "log"] as const;
export type ServiceAddress = { kind: string; name: string } & {
  [Field in (typeof SERVICE_FIELDS)[number]]?: string | undefined;
};

/** An item of a list, with its description or with the reason why it has none. */
export type Described<Info, Description> = Info & { description?: Description; error?: unknown };
export type GroupRow = Described<GroupInfo & GroupAddress, GroupDescription>;
export type ServiceRow = Described<ServiceInfo, ServiceDescription>;

export function groupRoute({ tenant, kind, name, book, bookPrefix }: GroupAddress, suffix: string = ""): string {
  const source = book === undefined ? path`tenants/${tenant}` : path`tenants/${tenant}/books/${book}`;
  return withQuery(source + path`/${kind}s/${name}` + suffix, { bookPrefix });
}

export function groupLink({ tenant, kind, name, book, bookPrefix }: GroupAddress): string {
  return withQuery(linkTo("tenants", tenant, "groups", kind, name), { book, bookPrefix });
}

export function serviceRoute(service: ServiceAddress, suffix: string = "", query: QueryParams = {}): string {
  return withQuery(path`services/${service.kind}/${service.name}` + suffix, { ...queryOf(service), ...query });
}

export function serviceLink(service: ServiceAddress): string {
  return withQuery(linkTo("services", service.kind, service.name), queryOf(service));
}

export function serviceName({ name, function: served }: ServiceAddress): string {
  return served === undefined ? name : `${name}/${served}`;
}

export function healthWords(health: Health): string {
  return health.replace("_", " ");
}

function queryOf(service: ServiceAddress): QueryParams {
  return Object.fromEntries(SERVICE_FIELDS.map((field) => [field, service[field]]));
}

export async function loadGroups(
  get: Get,
  tenant: string,
  kind: GroupKind,
  query: QueryParams,
): Promise<{ rows: GroupRow[]; next: string | undefined }> {
  const list = await get<Record<`${GroupKind}s`, GroupInfo[]> & { next?: string }>(
    path`tenants/${tenant}/${kind}s`,
    query,
  );
  const items = list[`${kind}s`].map((info) => ({ ...info, tenant, kind }));
  return { rows: await describeEach(items, (item) => get<GroupDescription>(groupRoute(item))), next: list.next };
}

export async function loadServices(
  get: Get,
  query: QueryParams,
): Promise<{ rows: ServiceRow[]; next: string | undefined }> {
  const { services, next } = await get<{ services: ServiceInfo[]; next?: string }>("services", query);
  return { rows: await describeEach(services, (each) => get<ServiceDescription>(serviceRoute(each))), next };
}

/** The server counts lag on request, so they are asked for one at a time. One that fails does not hide the others. */
async function describeEach<Info, Description>(
  items: Info[],
  describe: (item: Info) => Promise<Description>,
): Promise<Described<Info, Description>[]> {
  const rows: Described<Info, Description>[] = [];
  for (const item of items) {
    try {
      rows.push({ ...item, description: await describe(item) });
    } catch (error) {
      if (!(error instanceof WeftlogError) || hasCode(error, "unavailable", "unauthenticated")) throw error;
      if (!hasCode(error, "not_found")) rows.push({ ...item, error });
    }
  }
  return rows;
}
