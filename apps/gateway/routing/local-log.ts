import type { LeaderRequest } from "../../../packages/log/messages.ts";
import { type DirectoryRow, SYSTEM_TENANT } from "../../../packages/vlog/index/catalog.ts";
import { keyOfName } from "../../../packages/vlog/index/store/keys.ts";
import type { Answer, ListOptions, Params, Quota, Result } from "../../../packages/wire/calls.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, ReadRequest, Verdict } from "../../../packages/wire/requests.ts";
import { forbidden, unauthenticated } from "../auth/rights.ts";
import {
  authorize,
  authorizeAt,
  nextSlice,
  recognize,
  type TenantContext,
  withPosition,
} from "../auth/tenant-context.ts";
import { createBook, deleteBook, getBook, listBooks, placements, tail, trim, updateBook } from "../calls/books.ts";
import { closeTenant, getTenant, openTenant, updateTenant } from "../calls/tenants.ts";
import { createToken, deleteToken, getAccess, getToken, listTokens } from "../calls/tokens.ts";
import { beginImport, endImport, exportBooks, exportTagFloors, importFloor, importRecords } from "../calls/transfer.ts";
import type { Principal, LogService, TenantCallName } from "../contract/log-service.ts";
import type { CallOptions, CallRequest, Claim, Identity } from "../contract/service.ts";
import { copy, type CopyCallName } from "../log/backup-reads.ts";
import { list } from "../log/listing.ts";
import type { OpenLog } from "../log/log-handle.ts";
import { append } from "../records/append.ts";
import { clearAux, setAux } from "../records/auxiliary.ts";
import type { Traffic } from "../records/metrics.ts";
import { costOf, getUsage } from "../records/rate-accounting.ts";
import { count, read, readAtOnce } from "../records/read.ts";
import { grant } from "../records/reader-quota.ts";

type ContextCallName = Exclude<TenantCallName, "tenant.create" | "tenant.delete">;
type Handler<Name extends ContextCallName> = (
  context: TenantContext,
  params: Params<Name>,
) => Result<Name> | Promise<Result<Name>>;

/** `reads` marks those that must be linearizable, or wait for a position. The others go through the log anyway. */
const HANDLERS: { [Name in ContextCallName]: { handle: Handler<Name>; reads?: true } } = {
  "tenant.get": { handle: getTenant, reads: true },
  "tenant.update": { handle: updateTenant },
  "tenant.usage": { handle: getUsage, reads: true },
  "tenant.access": { handle: getAccess },
  "tenant.count": { handle: count, reads: true },
  "tenant.clearAux": { handle: clearAux },
  "book.create": { handle: createBook },
  "book.get": { handle: getBook, reads: true },
  "book.update": { handle: updateBook },
  "book.delete": { handle: deleteBook },
  "book.list": { handle: listBooks, reads: true },
  "book.tail": { handle: tail, reads: true },
  "book.trim": { handle: trim },
  "book.setAux": { handle: setAux, reads: true },
  "book.placements": { handle: placements },
  "export.books": { handle: exportBooks, reads: true },
  "export.tagFloors": { handle: exportTagFloors, reads: true },
  "import.begin": { handle: beginImport },
  "import.records": { handle: importRecords },
  "import.floor": { handle: importFloor },
  "import.end": { handle: endImport },
  "token.create": { handle: createToken },
  "token.get": { handle: getToken, reads: true },
  "token.delete": { handle: deleteToken },
  "token.list": { handle: listTokens, reads: true },
};

/** A log that this gateway indexes itself. */
export class LocalLog implements LogService {
  private readonly log: OpenLog;
  private readonly traffic: Traffic;

  constructor(log: OpenLog, traffic: Traffic) {
    this.traffic = traffic;
    this.log = log;
  }

  async authenticate(token: string): Promise<Identity> {
    const { log } = this;
    log.requireServing();
    const context = await log.find(() => recognize(log, { token }));
    if (context === undefined) throw unauthenticated();
    const access = getAccess(context);
    const readOnly = access.scopes.every((scope) => scope === "read");
    return { tenant: context.tenant.name, readOnly, access, position: log.position };
  }

  async call(caller: Principal, request: CallRequest<TenantCallName>, options?: CallOptions): Promise<Answer> {
    const { log } = this;
    if (request.name === "tenant.create" || request.name === "tenant.delete") return this.openOrClose(caller, request);
    const params = request.params as Params<ContextCallName> & { position?: number };
    const { handle, reads } = HANDLERS[request.name] as { handle: Handler<ContextCallName>; reads?: true };
    const entered = await (reads
      ? authorizeAt(log, caller, params.tenant, params.position)
      : authorize(log, caller, params.tenant));
    const context = { ...entered, ...options };
    await nextSlice(context);
    const result = await withPosition(log, () => handle(context, params));
    return { result, position: log.position };
  }

  async append(caller: Principal, request: AppendRequest, patience?: AbortSignal): Promise<Verdict> {
    const { log } = this;
    const context = await authorize(log, caller, request.tenant);
    const write = async (traced: AppendRequest): Promise<Verdict> => {
      context.rights.requireWriter();
      const [account, cost] = [log.accounts.of(context.tenant.id), costOf(request)];
      const held = account.beginFrame(cost, patience);
      if (held !== undefined) await held;
      try {
        if (held === undefined) return await append(context, traced);
        // The token may have ended while the frame was held.
        const verdict = await append(await authorize(log, caller, request.tenant), traced);
        return { ...verdict, frameBytes: account.frameBytes(cost) };
      } finally {
        account.endFrame(cost);
      }
    };
    return withPosition(log, () => this.traffic.append(context, request, write));
  }

  async claim(caller: Principal, claim: Claim, signal?: AbortSignal): Promise<void> {
    const context = await authorize(this.log, caller, claim.tenant);
    return withPosition(this.log, () => grant(context, claim, signal));
  }

  read(caller: Principal, request: ReadRequest, signal?: AbortSignal): Promise<Page> {
    return read(this.log, caller, request, signal).then((page) => this.traffic.read(request.tenant, page));
  }

  readAtOnce(caller: Principal, request: ReadRequest): Page | undefined {
    return this.traffic.read(request.tenant, readAtOnce(this.log, caller, request));
  }

  /** The directory's row as this index has it, which may be out of date. */
  rowOf(name: string): DirectoryRow | undefined {
    return this.log.isServing ? this.log.catalog.directory.get(keyOfName(name)) : undefined;
  }

  nameOf(tenant: number): string | undefined {
    return this.log.isServing ? this.log.catalog.tenant(tenant)?.name : undefined;
  }

  async petition(petition: LeaderRequest): Promise<unknown> {
    if (petition.type !== "status") this.log.requireServing();
    const result = await this.log.petition(petition);
    if (petition.type !== "status") await this.log.reach();
    return result;
  }

  async askErasure(): Promise<number> {
    this.log.requireServing();
    return (await this.log.command(SYSTEM_TENANT, { type: "erase" })).seq!;
  }

  async confirmClock(ignore: boolean): Promise<void> {
    this.log.requireServing();
    await this.log.command(SYSTEM_TENANT, { type: "confirmClock", ignore });
  }

  async clearAux(): Promise<void> {
    this.log.requireServing();
    await this.log.command(SYSTEM_TENANT, { type: "clearAux" });
    await this.log.aux().sweep();
  }

  async defaultQuota(): Promise<Quota> {
    this.log.requireServing();
    await this.log.reach();
    return this.log.catalog.facts.defaultQuota ?? {};
  }

  async setDefaultQuota(quota: Quota): Promise<void> {
    this.log.requireServing();
    await this.log.command(SYSTEM_TENANT, { type: "setDefaultQuota", quota });
  }

  copy(request: CallRequest<CopyCallName>): Promise<Result<CopyCallName>> {
    return copy(this.log, request);
  }

  async describe(current: boolean): Promise<{ cluster: string; names: string[] }> {
    this.log.requireServing();
    if (current) await this.log.reach();
    return { cluster: this.log.state.cluster, names: [...this.log.state.logs] };
  }

  async lookUp(name: string, current: boolean): Promise<DirectoryRow | undefined> {
    this.log.requireServing();
    if (current) await this.log.reach();
    return this.log.catalog.directory.get(keyOfName(name));
  }

  async listDirectory(options: ListOptions): Promise<{ rows: DirectoryRow[]; next?: string }> {
    this.log.requireServing();
    await this.log.reach();
    const { items: rows, ...next } = await list(
      { table: this.log.catalog.directory, scope: "", nameOf: ({ name }) => name, itemOf: (row) => row },
      options,
      () => this.log.scheduler.queueUp(""),
    );
    return { rows, ...next };
  }

  async register(name: string, log: number): Promise<DirectoryRow> {
    this.log.requireServing();
    return (await this.log.command(SYSTEM_TENANT, { type: "register", name, log }, true)).entry!;
  }

  async unregister({ name, id }: DirectoryRow): Promise<void> {
    await this.log.command(SYSTEM_TENANT, { type: "unregister", name, id });
  }

  private async openOrClose(
    caller: Principal,
    request: CallRequest<"tenant.create" | "tenant.delete">,
  ): Promise<Answer> {
    const { log } = this;
    log.requireServing();
    if ("token" in caller) {
      const context = await authorize(log, caller, request.params.tenant);
      // Creating is idempotent, so a program that starts with it runs under its tenant's own token too.
      const { tenant: _name, ...settings } = request.params;
      if (request.name === "tenant.create" && Object.keys(settings).length === 0) {
        return { result: { ...getTenant(context), created: false }, position: log.position };
      }
      throw forbidden("only the admin token may make, change or delete a tenant");
    }
    const { adminOf: id } = caller;
    const result = await (request.name === "tenant.create"
      ? openTenant(log, id, request.params)
      : closeTenant(log, id));
    return { result, position: log.position };
  }
}
