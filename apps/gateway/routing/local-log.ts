import { invariant } from "../../../packages/primitives/invariant.ts";
import { KeyedQueue } from "../../../packages/primitives/keyed-queue.ts";
import { andThen, eagerly, type MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import type { Metrics } from "../../../packages/telemetry/metrics.ts";
import type { JudgedFrame } from "../../../packages/vlog/contract.ts";
import type { Answer } from "../../../packages/wire/calls.ts";
import { problemOf } from "../../../packages/wire/errors.ts";
import { checkName } from "../../../packages/wire/names.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, ReadRequest, Verdict } from "../../../packages/wire/requests.ts";
import { unauthenticated } from "../../../packages/wire/rights.ts";
import { authorize, authorizeAt, resolvePrincipal, type TenantContext, withPosition } from "../auth/tenant-context.ts";
import { callNamed } from "../calls/calls.ts";
import type { CallOptions, CallRequest, Claim, TokenIdentity } from "../contract/service.ts";
import { type AdminArguments, type AdminRequestName, type AdminResult, answerAdmin } from "../log/admin-requests.ts";
import type { LogService, Principal } from "../log/log-service.ts";
import type { OpenLog } from "../log/open-log.ts";
import { RecordMetrics } from "../records/metrics.ts";
import { costOf } from "../records/rate-accounting.ts";
import { serveRead } from "../records/read.ts";
import { grantClaim } from "../records/reader-quota.ts";

/** Serves a log that this gateway indexes: it authorizes each request, applies the tenant's rates, and asks `vlog`. */
export class LocalLog implements LogService {
  readonly log: OpenLog;
  private readonly metrics: RecordMetrics;

  constructor(log: Omit<OpenLog, "largeDeletions" | "removals">, registry: Metrics) {
    this.log = { ...log, largeDeletions: new KeyedQueue(), removals: new KeyedQueue() };
    this.metrics = new RecordMetrics(registry, log.name);
  }

  async authenticate(token: string): Promise<TokenIdentity> {
    const context = await resolvePrincipal(this.log, { token });
    if (context === undefined) throw unauthenticated();
    const { access } = context.rights;
    const readOnly = access.scopes.every((scope) => scope === "read");
    return { tenant: context.tenant.name, readOnly, access, position: context.vlog.position };
  }

  async call(principal: Principal, { name, params }: CallRequest, options?: CallOptions): Promise<Answer> {
    const { log } = this;
    const { needs, waitsForIndex, inTenant } = callNamed(name);
    invariant(inTenant, "only a call with a handler for a tenant is routed to a log");
    const { tenant, book, position } = params as { tenant: string; book?: string; position?: number };
    const authorized = waitsForIndex
      ? authorizeAt(log, principal, tenant, position)
      : authorize(log, principal, tenant);
    const context = { ...(await authorized), ...options };
    await log.vlog.nextSlice(context.tenant, context.signal);
    try {
      if (book !== undefined) checkName("book", "book", book);
      needs(context.rights, { book });
      return { result: await inTenant(context, params), position: log.vlog.position };
    } catch (error) {
      throw withPosition(log.vlog, error);
    }
  }

  async append(principal: Principal, request: AppendRequest, holdUntil?: AbortSignal): Promise<Verdict> {
    const context = await authorize(this.log, principal, request.tenant);
    const observed = this.metrics.beginAppend(context, request);
    try {
      const { verdict, blames } = await this.appendWithinRate(context, principal, observed.request, holdUntil);
      observed.end(verdict, blames);
      return verdict;
    } catch (error) {
      observed.end(problemOf(error));
      throw withPosition(context.vlog, error);
    }
  }

  async claim(principal: Principal, claim: Claim, signal?: AbortSignal): Promise<void> {
    const context = await authorize(this.log, principal, claim.tenant);
    await grantClaim(context, claim, signal).catch((error: unknown) => {
      throw withPosition(context.vlog, error);
    });
  }

  read(principal: Principal, request: ReadRequest, signal?: AbortSignal): MaybePromise<Page> {
    const reading = eagerly(serveRead(this.log, principal, request, signal));
    return andThen(reading, (page) => this.metrics.read(request.tenant, page));
  }

  admin<Name extends AdminRequestName>(name: Name, ...values: AdminArguments<Name>): AdminResult<Name> {
    return answerAdmin(this.log, name, values);
  }

  private async appendWithinRate(
    { log, vlog, tenant, rights }: TenantContext,
    principal: Principal,
    request: AppendRequest,
    holdUntil: AbortSignal | undefined,
  ): Promise<JudgedFrame> {
    rights.requireWriter();
    const [account, cost] = [log.accounts.of(tenant.id), costOf(request)];
    const held = account.beginFrame(cost, holdUntil);
    if (held !== undefined) await held;
    try {
      if (held === undefined) return await vlog.append(tenant, request, rights.grant);
      // The token may have been revoked while the frame was held.
      const renewed = await authorize(log, principal, request.tenant);
      const { verdict, blames } = await vlog.append(renewed.tenant, request, renewed.rights.grant);
      return { verdict: { ...verdict, frameBytes: account.frameBytes(cost) }, blames };
    } finally {
      account.endFrame(cost);
    }
  }
}
