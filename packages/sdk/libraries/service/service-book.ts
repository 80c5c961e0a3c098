/**
 * The control book that a service's workers share, in the reserved tenant `$services`. Its members are the workers, and
 * its partitions divide the tenants. docs/formats.md describes it.
 */
import { type AllTenants, type Book, type BookInfo, type Tenant, WeftlogError } from "../../index.ts";
import { hasCode, HIDDEN_MARK, invalid, servicesTenant, sharedBookName, type WatchedStream } from "../../internal.ts";
import { escapeName } from "../bookkeeping/books.ts";
import { randomId } from "../bookkeeping/ids.ts";
import {
  checkFixed,
  checkKind,
  type ConsumerKind,
  type ControlAddress,
  type ControlSettings,
  foreignDataError,
  settingsOf,
} from "../membership/control.ts";
import { CONTROL_FORMAT } from "../membership/group-state.ts";

export type ServiceKind = ConsumerKind | "queue" | "function";

/** Which service it is. */
export interface ServiceIdentity {
  kind: ServiceKind;
  /** The name of the group, processor, queue or app. */
  name: string;
  function?: string | undefined;
  /** The book that a group or a processor reads, or else the prefix of those that it reads. */
  book?: string | undefined;
  bookPrefix?: string | undefined;
  tenantPrefix: string;
  /** Absent if it covers every log. */
  log?: string | undefined;
}

/** What a library says of a service. */
export interface ServiceDefinition extends Omit<ServiceIdentity, "tenantPrefix" | "log"> {
  /** The name of the library's own book in each tenant. */
  tenantBook: string;
  streams: WatchedStream[];
  /** Settings that every worker must agree on. One that is `undefined` takes the service's value. */
  fixed?: Record<string, unknown> | undefined;
}

/** The book's metadata. */
export interface ServiceSettings extends ControlSettings {
  service: ServiceIdentity & Pick<ServiceDefinition, "tenantBook" | "streams">;
}

/** It is also the most workers that get tenants of their own. */
export const SERVICE_PARTITIONS: number = 64;

export class ServiceBook implements ControlAddress {
  readonly reach: Reach;
  readonly tenant: Tenant;
  readonly title: string;
  readonly tenantBook: string;
  private readonly definition: ServiceDefinition;

  constructor(reach: Reach, definition: ServiceDefinition) {
    this.reach = reach;
    this.tenant = servicesTenant(reach.all);
    this.title = titleOf(definition);
    this.tenantBook = definition.tenantBook;
    this.definition = definition;
  }

  /** Whether a visit owns partitions of its tenant, so that the next visit must wait for its end. */
  get hasPartitions(): boolean {
    return this.definition.kind === "group" || this.definition.kind === "processor";
  }

  book(): Promise<Book> {
    const { all, tenantPrefix } = this.reach;
    return Promise.resolve(this.tenant.book(controlBookName(this.tenantBook, { tenantPrefix, log: all.log })));
  }

  /** Gives the settings, or fails with `not_found`. */
  async get(signal?: AbortSignal): Promise<ServiceSettings> {
    const info = await (await this.book()).get({ linearizable: true, signal }).catch((error: unknown) => {
      throw this.explained(error);
    });
    return this.checked(info);
  }

  async open(signal?: AbortSignal): Promise<ServiceSettings> {
    const book = await this.book();
    const info = await book.get({ linearizable: true, signal }).catch((error: unknown) => {
      if (!hasCode(error, "not_found")) throw error;
      const { fixed, ...definition } = this.definition;
      const service = { ...definition, tenantPrefix: this.reach.tenantPrefix, log: this.reach.all.log };
      const settings = { format: CONTROL_FORMAT, id: randomId(), partitions: SERVICE_PARTITIONS, fixed, service };
      return book.create({ metadata: { ...settings, began: error.details.position ?? 0 }, signal });
    });
    const settings = this.checked(info);
    checkKind(this.title, settings.fixed, this.definition.fixed);
    return settings;
  }

  explained(error: unknown): unknown {
    return hasCode(error, "not_found") ? this.deletedError(error) : error;
  }

  deletedError(cause?: unknown): WeftlogError {
    const { tenantPrefix } = this.reach;
    const tenants = tenantPrefix === "" ? "all tenants" : `the tenants that start with ${JSON.stringify(tenantPrefix)}`;
    return new WeftlogError("not_found", `${this.title} of ${tenants} does not exist, or was deleted`, {}, { cause });
  }

  private checked(info: BookInfo): ServiceSettings {
    const settings = serviceSettingsOf(info);
    if (settings.service.book !== this.definition.book) {
      throw invalid("name", `is taken: ${this.title} is over other books; use another`);
    }
    checkFixed(this.title, settings.fixed, this.definition.fixed);
    return settings;
  }
}

export function controlBookName(
  tenantBook: string,
  { tenantPrefix, log }: Pick<ServiceIdentity, "tenantPrefix" | "log">,
): string {
  const ofLog = log === undefined ? "" : `${HIDDEN_MARK}log/${escapeName(log)}`;
  return sharedBookName(tenantBook + ofLog, tenantPrefix);
}

function serviceSettingsOf(info: BookInfo): ServiceSettings {
  const settings = settingsOf(info) as Partial<ServiceSettings>;
  if (settings.partitions !== SERVICE_PARTITIONS || !Array.isArray(settings.service?.streams))
    throw foreignDataError(info.name);
  return settings as ServiceSettings;
}

function titleOf({ kind, name, function: served }: Pick<ServiceIdentity, "kind" | "name" | "function">): string {
  const quoted = JSON.stringify(name);
  return served === undefined ? `${kind} ${quoted}` : `function ${JSON.stringify(served)} of app ${quoted}`;
}

/** What a handle covers with the client's token. */
export interface Reach {
  all: AllTenants;
  /** The handle's prefix, or else the token's. */
  tenantPrefix: string;
  bookPrefix: string;
  logs: string[];
}

/** A token's prefix filters the feed, so a worker whose token has a longer one would silently skip other tenants. */
export async function reachOf(all: AllTenants, signal: AbortSignal | undefined): Promise<Reach> {
  const { tenantPrefix = "", bookPrefix = "", logs } = await all.access({ signal });
  const { prefix = tenantPrefix, log } = all;
  if (!prefix.startsWith(tenantPrefix)) {
    const message = `the token reaches only tenants that start with ${JSON.stringify(tenantPrefix)}, and prefix asks for more`;
    throw new WeftlogError("forbidden", message, { field: "prefix" });
  }
  if (log !== undefined && !logs.includes(log)) {
    throw invalid("log", `names ${JSON.stringify(log)}, which is no log; there are: ${logs.join(", ")}`);
  }
  return { all, tenantPrefix: prefix, bookPrefix, logs: log === undefined ? logs : [log] };
}
