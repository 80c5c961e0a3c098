import { invariant } from "../../../packages/primitives/invariant.ts";
import { KeyedQueue } from "../../../packages/primitives/keyed-queue.ts";
import { andThen, eagerly, type MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import type { Metrics } from "../../../packages/telemetry/metrics.ts";
import { isAway, MOVING } from "../../../packages/vlog/contract.ts";
import { type Answer, effectOf } from "../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { checkName, SERVICES_TENANT } from "../../../packages/wire/names.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, ReadRequest, Verdict } from "../../../packages/wire/requests.ts";
import { authorizeAcross, checkCallOnServices } from "../auth/across-tenants.ts";
import { authorize, authorizeAt, lookUp, resolvePrincipal, withPosition } from "../auth/tenant-context.ts";
import { isSystemToken } from "../auth/tokens.ts";
import { callNamed } from "../calls/calls.ts";
import type { AppendLane, BookTail, CallOptions, CallRequest, Claim } from "../contract/service.ts";
import { ByteBudget } from "../fairness/byte-budget.ts";
import { type AdminArguments, type AdminRequestName, type AdminResult, answerAdmin } from "../log/admin-requests.ts";
import type { Authenticated, LogService, Principal, Resend } from "../log/log-service.ts";
import type { OpenLog } from "../log/open-log.ts";
import { LOOKS_AT_ONCE, serveReadAcross } from "../records/across-tenants.ts";
import { Lane } from "../records/lane.ts";
import { RecordMetrics } from "../records/metrics.ts";
import { noteIfRefused } from "../records/rate-accounting.ts";
import { ReadTrace } from "../records/read-trace.ts";
import { serveRead } from "../records/read.ts";
import { grantClaim } from "../records/reader-quota.ts";
import { openTail } from "../records/tail.ts";

/** Serves a log that this gateway indexes: it authorizes each request, applies the tenant's rates, and asks `vlog`. */
export class LocalLog implements LogService {
  readonly log: OpenLog;
  private readonly metrics: RecordMetrics;

  constructor(log: Omit<OpenLog, "largeDeletions" | "removals" | "looks">, registry: Metrics) {
    this.log = {
      ...log,
      largeDeletions: new KeyedQueue(),
      removals: new KeyedQueue(),
      looks: new ByteBudget(Infinity, LOOKS_AT_ONCE),
    };
    this.metrics = new RecordMetrics(registry, log.name);
  }

  async authenticate(principal: Principal): Promise<Authenticated> {
    if ("token" in principal && isSystemToken(principal.token))
      return { grant: (await authorizeAcross(this.log, principal)).grant };
    const { rights, tenant, vlog } = await resolvePrincipal(this.log, principal);
    return { grant: rights.grant, tenant: tenant.name, position: vlog.position };
  }

  call(principal: Principal, request: CallRequest, options?: CallOptions): Promise<Answer> {
    const { name, params, traceparent } = request;
    const isTraced = traceparent !== undefined && callNamed(name).waitsForIndex;
    const trace = isTraced ? ReadTrace.start(name, traceparent, this.log, params as { tenant: string }) : undefined;
    const answer = this.answer(principal, request, options, trace);
    trace?.endWith(answer);
    return answer;
  }

  append(principal: Principal, request: AppendRequest, holdUntil?: AbortSignal): Promise<Verdict> {
    return new Promise((resolve, reject) => {
      const started = andThen(authorize(this.log, principal, request.tenant), (context) =>
        new Lane(context, principal, this.metrics).append(request, holdUntil, (verdict, error) =>
          verdict ? resolve(verdict) : reject(error as Error),
        ),
      );
      if (started instanceof Promise) started.catch(reject);
    });
  }

  lane(principal: Principal, tenant: string, resend: Resend): AppendLane | undefined {
    const context = lookUp(this.log, principal);
    return context?.tenant.name === tenant ? new Lane(context, principal, this.metrics, resend) : undefined;
  }

  tail(principal: Principal, request: ReadRequest, wake: () => void): BookTail | undefined {
    return openTail(this.log, principal, request, this.metrics, wake);
  }

  async claim(principal: Principal, claim: Claim, signal?: AbortSignal): Promise<void> {
    const context = await authorize(this.log, principal, claim.tenant);
    await grantClaim(context, claim, signal).catch((error: unknown) => {
      throw withPosition(context.vlog, error);
    });
  }

  read(principal: Principal, request: ReadRequest, signal?: AbortSignal): MaybePromise<Page> {
    const trace = ReadTrace.start("read", request.traceparent, this.log, request);
    const reading = request.across
      ? serveReadAcross({ log: this.log, principal, signal }, request)
      : eagerly(serveRead(this.log, principal, request, signal, trace));
    trace?.endWith(reading, ({ count }) => ({ "weftlog.read.records": count }));
    return request.isUncharged ? reading : andThen(reading, (page) => this.metrics.read(request.tenant, page));
  }

  admin<Name extends AdminRequestName>(name: Name, ...values: AdminArguments<Name>): AdminResult<Name> {
    return answerAdmin(this.log, name, values);
  }

  private async answer(
    principal: Principal,
    { name, params }: CallRequest,
    options: CallOptions | undefined,
    trace: ReadTrace | undefined,
  ): Promise<Answer> {
    const { log } = this;
    const { needs, waitsForIndex, inTenant, acrossTenants } = callNamed(name);
    if (acrossTenants) return { result: await acrossTenants({ log, principal, signal: options?.signal }, params) };
    invariant(inTenant, "only a call with a handler for a tenant is routed to a log");
    const { tenant, book, position } = params as { tenant: string; book?: string; position?: number };
    const authorized = waitsForIndex
      ? authorizeAt(log, principal, tenant, position)
      : authorize(log, principal, tenant);
    trace?.waitsFor("barrier", authorized);
    const context = { trace, ...(await authorized), ...options };
    if (trace) trace.victim = context.tenant.id;
    const turn = log.vlog.nextSlice(context.tenant, context.signal);
    trace?.waitsFor("turn", turn);
    await turn;
    try {
      if (tenant === SERVICES_TENANT) checkCallOnServices(name);
      if (book !== undefined) checkName("book", "book", book);
      needs(context.rights, { book });
      const result = await inTenant(context, params);
      const now = log.vlog.tenant(context.tenant.id);
      const hasLeft = now !== undefined && isAway(now);
      // A position from after a move's hold would lie past seqs that the other log is yet to give out.
      if (hasLeft && effectOf(name, params) === "none") throw WeftlogError.from(MOVING);
      return { result, position: hasLeft ? now.move?.at : log.vlog.position };
    } catch (error) {
      noteIfRefused(context, error);
      throw withPosition(log.vlog, error);
    }
  }
}
