import type { AllTenantsAccess } from "../../wire/calls.ts";
import type { ChangesPage, ChangesQuery, ListedTenant } from "../../wire/changes.ts";
import { invalid } from "../../wire/errors.ts";
import { checkText, SERVICES_TENANT } from "../../wire/names.ts";
import { ALL_TENANTS } from "../../wire/requests.ts";
import { checkFields } from "../internal/checks.ts";
import type { Codec } from "../model/data.ts";
import { type Abortable, signalOf } from "../model/options.ts";
import type { RecordSource, TenantLogRecord } from "../model/records.ts";
import type { Schema } from "../model/schema.ts";
import type { Session } from "../session/session.ts";
import { type BookOptions, checkBook } from "./book.ts";
import { Sequence } from "./readable.ts";
import { Tenant } from "./tenant.ts";

export interface AllTenantsOptions {
  /** Only the tenants whose names start with this. */
  prefix?: string | undefined;
  /** The log to read. It is needed if the cluster has several, since each has its own seqs. */
  log?: string | undefined;
}

/** A handle on a log's order across its tenants, for a service token or the admin. Creating it sends no request. */
export class AllTenants extends Sequence<unknown, TenantLogRecord> {
  readonly prefix: string | undefined;
  readonly log: string | undefined;

  constructor(session: Session, options: AllTenantsOptions) {
    checkFields("options", options, ["prefix", "log"]);
    const { prefix, log } = options;
    if (prefix !== undefined) checkText("prefix", prefix);
    if (log !== undefined) checkText("log", log);
    super(session, { tenant: ALL_TENANTS, across: { log, tenantPrefix: prefix }, book: undefined, codec: undefined });
    this.prefix = prefix;
    this.log = log;
  }

  /** The book of this name in each tenant that has one. */
  book<Data = unknown>(name: string, options: BookOptions<Data, unknown> = {}): AllTenantsBook<Data> {
    checkBook(name, options);
    const { codec, schema } = options;
    return new AllTenantsBook(this.session, this, { ...this.source, book: name, codec, schema });
  }

  tenant(name: string): Tenant {
    if (typeof name !== "string") throw invalid("tenant", "must be a string");
    return new Tenant(this.session, name);
  }

  /** What the client's token may do across tenants, and the names of the cluster's logs. */
  async access(options: Abortable = {}): Promise<AllTenantsAccess> {
    return this.session.call("all.access", {}, signalOf(options));
  }
}

export class AllTenantsBook<Data = unknown> extends Sequence<Data, TenantLogRecord<Data>> {
  readonly all: AllTenants;
  readonly name: string;
  readonly codec: Codec<Data> | undefined;
  readonly schema: Schema<unknown, Data> | undefined;

  constructor(session: Session, all: AllTenants, source: RecordSource<Data> & { book: string }) {
    super(session, source);
    this.all = all;
    this.name = source.book;
    this.codec = source.codec;
    this.schema = source.schema;
  }
}

/** A page of one log's feed of changes. It may name a tenant for nothing, but misses none, and never fails for a trim. */
export function readChanges(all: AllTenants, query: ChangesQuery & Abortable & { log: string }): Promise<ChangesPage> {
  const { log, after, waitMs, partition, streams, signal } = query;
  return all["session"].call(
    "all.changes",
    { log, tenantPrefix: all.prefix, after, waitMs, partition, streams },
    signal,
  );
}

/** The tenants of one log with these ids, 1,000 at most. It omits those that are deleted or out of reach. */
export async function findTenants(
  all: AllTenants,
  log: string,
  ids: number[],
  signal?: AbortSignal,
): Promise<ListedTenant[]> {
  return (await all["session"].call("all.find", { log, tenantPrefix: all.prefix, ids }, signal)).tenants;
}

/** The reserved tenant that holds the books which a service's workers share. */
export function servicesTenant(all: AllTenants): Tenant {
  return all.tenant(SERVICES_TENANT);
}

/** Frees most of what the client keeps for a tenant that it does not expect to append to soon. */
export function restTenant(tenant: Tenant): void {
  tenant["session"].appender.rest(tenant.name);
}
