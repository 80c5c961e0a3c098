/**
 * Keeps libraries' handles between requests, for those whose state is dear to load, such as a queue's. The requests of
 * one token and tenant share a client, and one handle for each book. Every call of a handle still reaches the service
 * with that token, so its rights are checked each time.
 */
import { getHeapStatistics } from "node:v8";
import { onAbort } from "../../../packages/primitives/abort.ts";
import type { Tenant } from "../../../packages/sdk/index.ts";
import { tooLarge } from "../../../packages/wire/errors.ts";
import { libraryService } from "../contract/library-service.ts";
import type { Service } from "../contract/service.ts";
import { BudgetChain, ByteBudget } from "../fairness/byte-budget.ts";
import { CLIENT_BYTES } from "../fairness/library-cost.ts";
import { tooManyOpen } from "../fairness/request-cost.ts";
import type { Caller } from "./known-callers.ts";
import type { LibraryClient, LibraryClients } from "./library-clients.ts";

export interface WarmHandle {
  /** About what it holds in memory, including a state that it is still loading. */
  bytes(): number;
  close(): Promise<void>;
}

export interface WarmLimits {
  /** How long a handle is kept with no request. */
  idleMs: number;
  totalBytes: number;
  tenantBytes: number;
}

/** One request's access to the handles of its token and tenant. */
export interface WarmAccess {
  tenant: Tenant;
  /** Runs `work` with the handle for a book, which `make` gives if there is none. */
  use<Handle extends WarmHandle, Result>(
    book: string,
    make: () => Handle,
    work: (handle: Handle) => Promise<Result>,
  ): Promise<Result>;
  position: () => number;
}

/** Requests whose reads are uncharged have a client of their own. */
type WarmCaller = Pick<Caller, "token" | "identity"> & { isUncharged: boolean };

interface SharedClient {
  key: string;
  /** Whose budget it counts against. The admin's and services' use of a tenant is counted apart from its own. */
  account: string;
  budget: BudgetChain;
  opening: Promise<LibraryClient>;
  kept: Map<string, KeptHandle>;
  /** The requests under way, and how many of those still have their caller. */
  requests: number;
  callers: number;
  /** A quota holds the client's appends back until this aborts, which it does when the last caller gives up. */
  holding: AbortController;
}

interface KeptHandle {
  client: SharedClient;
  book: string;
  handle: WarmHandle;
  chargedBytes: number;
  uses: number;
  timer: NodeJS.Timeout | undefined;
}

export class WarmHandles {
  private readonly service: Service;
  private readonly libraryClients: LibraryClients;
  private readonly limits: WarmLimits;
  private readonly budget: ByteBudget;
  private readonly clients: Map<string, SharedClient> = new Map();
  /** The handles that no request is using, least recently used first. */
  private readonly idle: Set<KeptHandle> = new Set();
  private readonly closing: Set<Promise<unknown>> = new Set();

  constructor(service: Service, libraryClients: LibraryClients, limits: Partial<WarmLimits> = {}) {
    const heapBytes = getHeapStatistics().heap_size_limit;
    this.service = service;
    this.libraryClients = libraryClients;
    this.limits = { idleMs: 30_000, totalBytes: heapBytes / 4, tenantBytes: Math.floor(heapBytes / 8), ...limits };
    this.budget = new ByteBudget(this.limits.totalBytes, this.limits.tenantBytes, 1.25 * this.limits.totalBytes);
  }

  get heldBytes(): number {
    return this.budget.heldBytes;
  }

  /** Runs one request. The signal aborts when its caller leaves. */
  async serve<Result>(
    caller: WarmCaller,
    tenant: string,
    signal: AbortSignal,
    work: (access: WarmAccess) => Promise<Result>,
  ): Promise<Result> {
    const client = this.clients.get(keyOf(caller, tenant)) ?? this.addClient(caller, structuredClone(tenant));
    client.requests++;
    client.callers++;
    if (client.holding.signal.aborted) client.holding = new AbortController();
    const forget = onAbort(signal, () => --client.callers === 0 && client.holding.abort());
    try {
      const opened = await client.opening;
      const use: WarmAccess["use"] = (book, make, task) => this.use(client, book, make, task);
      return await work({ tenant: opened.tenant, use, position: opened.position });
    } finally {
      forget();
      if (!signal.aborted) client.callers--;
      this.leave(client);
    }
  }

  /** Call once the requests have ended. Finishes the handles' writes. */
  async close(): Promise<void> {
    for (const kept of this.idle) this.drop(kept);
    while (this.closing.size > 0) await Promise.all(this.closing);
  }

  private addClient(caller: WarmCaller, tenant: string): SharedClient {
    const { token, identity, isUncharged } = caller;
    const account = identity.tenant ?? `$${identity.service ?? "admin"} ${tenant}`;
    const paced = libraryService(this.service, tenant, isUncharged);
    const metered: Service = {
      ...paced,
      append: (_token, request) => paced.append(token, request, client.holding.signal),
      call: (_token, request, options) => paced.call(token, request, options),
      read: async (_token, request, signal) => {
        const page = await paced.read(token, request, signal);
        // A state grows only by what is read, so a load that will not fit ends within a page of its limit.
        const kept = client.kept.get(request.book ?? "");
        if (kept !== undefined) this.requireRoom(kept);
        return page;
      },
    };
    const client: SharedClient = {
      key: keyOf(caller, tenant),
      account,
      budget: new BudgetChain(this.budget, account),
      opening: this.libraryClients.open(metered, token, tenant, true),
      kept: new Map(),
      requests: 0,
      callers: 0,
      holding: new AbortController(),
    };
    this.clients.set(client.key, client);
    return client;
  }

  private async use<Handle extends WarmHandle, Result>(
    client: SharedClient,
    book: string,
    make: () => Handle,
    work: (handle: Handle) => Promise<Result>,
  ): Promise<Result> {
    const kept = client.kept.get(book) ?? { client, book, handle: make(), chargedBytes: 0, uses: 0, timer: undefined };
    client.kept.set(book, kept);
    this.idle.delete(kept);
    clearTimeout(kept.timer);
    kept.uses++;
    try {
      this.requireRoom(kept);
      return await work(kept.handle as Handle);
    } finally {
      if (--kept.uses === 0) {
        this.idle.add(kept);
        kept.timer = setTimeout(() => this.drop(kept), this.limits.idleMs).unref();
        this.makeRoom(kept);
      }
    }
  }

  private requireRoom(kept: KeptHandle): void {
    if (this.makeRoom(kept)) return;
    const { tenantBytes } = this.limits;
    throw kept.chargedBytes >= tenantBytes ? tooLarge("bookkeeping", tenantBytes, "bytes of memory") : tooManyOpen();
  }

  /** Charges what the handle holds now, and drops idle ones until there is room. Gives whether there is. */
  private makeRoom(kept: KeptHandle): boolean {
    const { account, budget } = kept.client;
    const bytes = CLIENT_BYTES + kept.handle.bytes();
    budget.take(bytes - kept.chargedBytes);
    kept.chargedBytes = bytes;
    for (const other of this.idle) {
      const isFull = this.budget.heldBytes >= this.limits.totalBytes;
      if (!isFull && budget.hasRoom) break;
      if (isFull || other.client.account === account) this.drop(other);
    }
    return budget.hasRoom;
  }

  private drop(kept: KeptHandle): void {
    const { client } = kept;
    clearTimeout(kept.timer);
    this.idle.delete(kept);
    client.kept.delete(kept.book);
    client.budget.give(kept.chargedBytes);
    // A handle may still write as it closes, so it keeps the client open as a request does.
    client.requests++;
    if (client.callers === 0) client.holding.abort();
    this.track(kept.handle.close().finally(() => this.leave(client)));
  }

  private leave(client: SharedClient): void {
    if (--client.requests > 0 || client.kept.size > 0) return;
    this.clients.delete(client.key);
    client.holding.abort();
    this.track(client.opening.then((opened) => opened.close()));
  }

  private track(closing: Promise<void>): void {
    const ended: Promise<unknown> = closing.catch(() => {}).then(() => this.closing.delete(ended));
    this.closing.add(ended);
  }
}

function keyOf({ token, isUncharged }: WarmCaller, tenant: string): string {
  return `${token} ${isUncharged} ${tenant}`;
}
