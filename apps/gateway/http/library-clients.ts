import { LRUCache } from "lru-cache";
import type { OutboxMarks } from "../../../packages/sdk/append/core/outbox.ts";
import type { Client, ClientOptions, Tenant } from "../../../packages/sdk/index.ts";
import type { Service } from "../contract/service.ts";
import { RETRY_MS } from "../fairness/library-cost.ts";

/** For all tenants together, at about 400 bytes each, and for one. */
const MAX_SPARE_PRODUCERS = 50_000;
const MAX_SPARES_OF_TENANT = 1024;
/** A peer in the same process cannot fall silent, so an idle client need not ping it. */
const SILENCE_MS = 24 * 3600 * 1000;

type ConnectLocally = (service: Service, token: string, options: ClientOptions) => Promise<Client>;

/** A client in the gateway's process, for one token and one tenant. */
export interface LibraryClient {
  tenant: Tenant;
  /** The highest position of the tenant's log that it has seen, or 0. */
  position: () => number;
  close(): Promise<void>;
}

/**
 * Opens the clients through which routes use the SDK's libraries. The index keeps a producer for a day, and counts it
 * against its tenant's quota. So a client that closes leaves its producers to the tenant's next one, and a tenant has
 * only as many as it had clients open at once.
 */
export class LibraryClients {
  private readonly spares: LRUCache<string, OutboxMarks[]> = new LRUCache({
    maxSize: MAX_SPARE_PRODUCERS,
    sizeCalculation: (spares) => 1 + spares.length,
  });
  private readonly connect: ConnectLocally;
  private readonly report: (error: unknown) => void;

  /** `report` gets the errors of the libraries' background work. */
  constructor(connect: ConnectLocally, report: (error: unknown) => void) {
    this.connect = connect;
    this.report = report;
  }

  /** A client that will only read needs no producer, and must not keep one from a client that appends. */
  async open(service: Service, token: string, tenant: string, mayAppend: boolean): Promise<LibraryClient> {
    const { sessionOf } = await import("../../../packages/sdk/handles/client.ts");
    const options = { retryMs: RETRY_MS, silenceMs: SILENCE_MS, onWarning: this.report };
    const client = await this.connect(service, token, options);
    const { appender, positions } = sessionOf(client);
    if (mayAppend) appender.resume(tenant, this.spares.get(tenant)?.pop() ?? []);
    return {
      tenant: client.tenant(tenant),
      position: () => positions.highest(tenant),
      close: () => client.close().then(() => this.keep(tenant, appender.marksOf(tenant))),
    };
  }

  private keep(tenant: string, marks: OutboxMarks): void {
    if (marks.length === 0) return;
    // The key is copied, since a part of a string would keep the request's whole URL alive.
    this.spares.set(structuredClone(tenant), [
      ...(this.spares.get(tenant) ?? []).slice(1 - MAX_SPARES_OF_TENANT),
      marks,
    ]);
  }
}
