import { randomBytes } from "node:crypto";
import type { Answer, CallName, ListOptions, TenantInfo } from "../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import type { Activity } from "../../../packages/wire/interference.ts";
import { checkName } from "../../../packages/wire/names.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, ReadRequest, Verdict } from "../../../packages/wire/requests.ts";
import { forbidden, Rights, unauthenticated } from "../auth/rights.ts";
import { addressOf, hashToken, matchesHash } from "../auth/tokens.ts";
import type { Principal, LogService } from "../contract/log-service.ts";
import type { CallOptions, CallRequest, Claim, Identity, Service } from "../contract/service.ts";
import type { Scheduler } from "../fairness/event-loop-scheduler.ts";
import { answerClusterCall, isClusterCall } from "./cluster-calls.ts";
import { Directory } from "./directory.ts";
import { activity } from "./interference.ts";
import type { Logs } from "./logs.ts";

/** The `Service`: it tells the admin from tenants, and takes each request to the log that it belongs to. */
export class Router implements Service {
  readonly ownToken: string = randomBytes(32).toString("hex");
  private readonly ownHash: string = hashToken(this.ownToken);
  private readonly logs: Logs;
  private readonly directory: Directory;
  private readonly adminHash: string;

  constructor(logs: Logs, adminToken: string) {
    this.logs = logs;
    this.directory = new Directory(logs);
    this.adminHash = hashToken(adminToken);
  }

  get scheduler(): Scheduler {
    return this.logs.scheduler;
  }

  async authenticate(token: string): Promise<Identity> {
    return this.isAdmin(token) ? { readOnly: false } : (await this.logOf(token)).authenticate(token);
  }

  call<Name extends CallName>(token: string, request: CallRequest<Name>, options?: CallOptions): Promise<Answer<Name>> {
    return this.route(token, request as CallRequest, options) as Promise<Answer<Name>>;
  }

  append(token: string, request: AppendRequest, patience?: AbortSignal): Promise<Verdict> {
    return this.within(token, request.tenant, (log, caller) => log.append(caller, request, patience));
  }

  claim(token: string, claim: Claim, signal?: AbortSignal): Promise<void> {
    return this.within(token, claim.tenant, (log, caller) => log.claim(caller, claim, signal));
  }

  read(token: string, request: ReadRequest, signal?: AbortSignal): Promise<Page> {
    return this.within(token, request.tenant, (log, caller) => log.read(caller, request, signal));
  }

  readAtOnce(token: string, request: ReadRequest): Page | undefined {
    try {
      if (!this.isAdmin(token)) return this.logs.local(addressOf(token)?.log ?? -1)?.readAtOnce({ token }, request);
      checkName("name", "tenant", request.tenant);
      const row = this.logs.local(0)?.rowOf(request.tenant);
      return row && this.logs.local(row.log)?.readAtOnce({ adminOf: row.id }, request);
    } catch (error) {
      if (error instanceof WeftlogError) return undefined;
      throw error;
    }
  }

  whyNotReady(): string | undefined {
    return this.logs.whyNotReady();
  }

  private async route(token: string, request: CallRequest, options?: CallOptions): Promise<Answer> {
    const isAdmin = this.isAdmin(token);
    if (request.name === "tenant.list") {
      return isAdmin
        ? { result: await this.directory.list(request.params) }
        : this.listOwnTenant(token, request.params);
    }
    if (request.name === "activity.get")
      return { result: await (isAdmin ? activity(this.logs) : this.ownActivity(token)) };
    if (isClusterCall(request)) {
      if (isAdmin) return { result: await answerClusterCall(this.logs, request, options?.signal) };
      await this.authenticate(token);
      throw forbidden("only the admin token may see or change the cluster");
    }
    if (isAdmin && request.name === "tenant.create") return this.directory.create(request.params);
    if (isAdmin && request.name === "tenant.delete") return this.directory.delete(request.params);
    return this.within(token, request.params.tenant, (log, caller) => log.call(caller, request, options));
  }

  private async listOwnTenant(token: string, { prefix = "", after = "" }: ListOptions): Promise<Answer> {
    const tenant = (await this.authenticate(token)).tenant!;
    const { result, position } = await this.route(token, { name: "tenant.get", params: { tenant } });
    const isListed = tenant.startsWith(prefix) && Buffer.compare(Buffer.from(tenant), Buffer.from(after)) > 0;
    return { result: { tenants: isListed ? [result as TenantInfo] : [] }, position };
  }

  private async ownActivity(token: string): Promise<Activity> {
    const tenant = (await this.authenticate(token)).tenant!;
    const { result } = await this.call(token, { name: "tenant.access", params: { tenant } });
    new Rights(result).requireOverview("activity");
    await this.scheduler.queueUp(tenant);
    return activity(this.logs, addressOf(token)!.tenant);
  }

  private within<Value>(
    token: string,
    tenant: string,
    step: (log: LogService, caller: Principal) => Promise<Value>,
  ): Promise<Value> {
    if (this.isAdmin(token)) return this.directory.within(tenant, step);
    return this.logOf(token).then((log) => step(log, { token }));
  }

  private isAdmin(token: string): boolean {
    return matchesHash(token, this.adminHash) || matchesHash(token, this.ownHash);
  }

  private async logOf(token: string): Promise<LogService> {
    const address = addressOf(token);
    const log = address && (await this.logs.get(address.log));
    if (log === undefined) throw unauthenticated();
    return log;
  }
}
