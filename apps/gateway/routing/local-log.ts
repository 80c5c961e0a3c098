import type { Petition } from "../../../packages/log/messages.ts";
import { type DirectoryRow, SYSTEM_TENANT } from "../../../packages/vlog/index/catalog.ts";
import { keyOfName } from "../../../packages/vlog/index/store/keys.ts";
import type { Answer, ListOptions, Params, Quota, Result } from "../../../packages/wire/calls.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, ReadRequest, Verdict } from "../../../packages/wire/requests.ts";
import { forbidden, unauthenticated } from "../auth/rights.ts";
import { enter, enterAt, nextSlice, recognize, type Visit, withPosition } from "../auth/tenant-context.ts";
import { createBook, deleteBook, getBook, listBooks, placements, tail, trim, updateBook } from "../calls/books.ts";
import { closeTenant, getTenant, openTenant, updateTenant } from "../calls/tenants.ts";
import { createToken, deleteToken, getAccess, getToken, listTokens } from "../calls/tokens.ts";
import { beginImport, endImport, exportBooks, exportTagFloors, importFloor, importRecords } from "../calls/transfer.ts";
import type { Caller, LogService, TenantCallName } from "../contract/log-service.ts";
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

type VisitCallName = Exclude<TenantCallName, "tenant.create" | "tenant.delete">;
type Handler<Name extends VisitCallName> = (visit: Visit, params: Params<Name>) => Result<Name> | Promise<Result<Name>>;

/** `reads` marks those that must be linearizable, or wait for a position. The others go through the log anyway. */
const HANDLERS: { [Name in VisitCallName]: { handle: Handler<Name>; reads?: true } } = {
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
    const visit = await log.find(() => recognize(log, { token }));
    if (visit === undefined) throw unauthenticated();
    const access = getAccess(visit);
    const readOnly = access.scopes.every((scope) => scope === "read");
    return { tenant: visit.tenant.name, readOnly, access, position: log.position };
  }

  async call(caller: Caller, request: CallRequest<TenantCallName>, options?: CallOptions): Promise<Answer> {
    const { log } = this;
    if (request.name === "tenant.create" || request.name === "tenant.delete") return this.openOrClose(caller, request);
    const params = request.params as Params<VisitCallName> & { position?: number };
    const { handle, reads } = HANDLERS[request.name] as { handle: Handler<VisitCallName>; reads?: true };
    const entered = await (reads
      ? enterAt(log, caller, params.tenant, params.position)
      : enter(log, caller, params.tenant));
    const visit = { ...entered, ...options };
    await nextSlice(visit);
    const result = await withPosition(log, () => handle(visit, params));
    return { result, position: log.position };
  }

  async append(caller: Caller, request: AppendRequest, patience?: AbortSignal): Promise<Verdict> {
    const { log } = this;
    const visit = await enter(log, caller, request.tenant);
    const write = async (traced: AppendRequest): Promise<Verdict> => {
      visit.rights.requireWriter();
      const [account, cost] = [log.accounts.of(visit.tenant.id), costOf(request)];
      const held = account.beginFrame(cost, patience);
      if (held !== undefined) await held;
      try {
        if (held === undefined) return await append(visit, traced);
        // The token may have ended while the frame was held.
        const verdict = await append(await enter(log, caller, request.tenant), traced);
        return { ...verdict, frameBytes: account.frameBytes(cost) };
      } finally {
        account.endFrame(cost);
      }
    };
    return withPosition(log, () => this.traffic.append(visit, request, write));
  }

  async claim(caller: Caller, claim: Claim, signal?: AbortSignal): Promise<void> {
    const visit = await enter(this.log, caller, claim.tenant);
    return withPosition(this.log, () => grant(visit, claim, signal));
  }

  read(caller: Caller, request: ReadRequest, signal?: AbortSignal): Promise<Page> {
    return read(this.log, caller, request, signal).then((page) => this.traffic.read(request.tenant, page));
  }

  readAtOnce(caller: Caller, request: ReadRequest): Page | undefined {
    return this.traffic.read(request.tenant, readAtOnce(this.log, caller, request));
  }

  /** The directory's row as this index has it, which may be out of date. */
  rowOf(name: string): DirectoryRow | undefined {
    return this.log.isServing ? this.log.catalog.directory.get(keyOfName(name)) : undefined;
  }

  nameOf(tenant: number): string | undefined {
    return this.log.isServing ? this.log.catalog.tenant(tenant)?.name : undefined;
  }

  async petition(petition: Petition): Promise<unknown> {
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
      () => this.log.turns.queueUp(""),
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

  private async openOrClose(caller: Caller, request: CallRequest<"tenant.create" | "tenant.delete">): Promise<Answer> {
    const { log } = this;
    log.requireServing();
    if ("token" in caller) {
      const visit = await enter(log, caller, request.params.tenant);
      // Creating is idempotent, so a program that starts with it runs under its tenant's own token too.
      const { tenant: _name, ...settings } = request.params;
      if (request.name === "tenant.create" && Object.keys(settings).length === 0) {
        return { result: { ...getTenant(visit), created: false }, position: log.position };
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
