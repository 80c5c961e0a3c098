import type { Blame, JudgedFrame, VirtualLogs } from "../../../packages/vlog/contract.ts";
import type { Quota } from "../../../packages/wire/calls.ts";
import { type Problem, problemOf, WeftlogError } from "../../../packages/wire/errors.ts";
import { recordsIn } from "../../../packages/wire/frame.ts";
import type { AppendRequest, Verdict } from "../../../packages/wire/requests.ts";
import { authorize, type TenantContext, withPosition } from "../auth/tenant-context.ts";
import { hasExpired } from "../auth/tokens.ts";
import type { AppendCallback, AppendLane } from "../contract/service.ts";
import { isMoving } from "../log/directory.ts";
import type { Principal, Resend } from "../log/log-service.ts";
import type { Account, Cost } from "../quota/account.ts";
import type { ObservedAppend, RecordMetrics } from "./metrics.ts";
import { noteIfRefused } from "./rate-accounting.ts";

/**
 * Applies a tenant's rates to its frames, counts them, and hands them to the log. A connection keeps a lane for each
 * tenant, and any other append makes one for itself. A frame that need not wait gets through with no promise.
 */
export class Lane implements AppendLane {
  private readonly context: TenantContext;
  private readonly vlog: VirtualLogs;
  private readonly principal: Principal;
  private readonly metrics: RecordMetrics;
  private readonly catalogVersion: number;
  private readonly account: Account;
  private readonly quota: Quota;
  private readonly resend: Resend | undefined;

  constructor(context: TenantContext, principal: Principal, metrics: RecordMetrics, resend?: Resend) {
    this.resend = resend;
    this.context = context;
    this.vlog = context.vlog;
    this.principal = principal;
    this.metrics = metrics;
    this.catalogVersion = context.vlog.catalogVersion;
    this.account = context.log.accounts.of(context.tenant.id);
    this.quota = context.vlog.quota(context.tenant);
  }

  get isCurrent(): boolean {
    const { vlog } = this;
    const isSame = this.catalogVersion === vlog.catalogVersion && !this.account.isDropped;
    return isSame && vlog.isServing && !hasExpired(this.context.rights.grant);
  }

  get position(): number {
    return this.vlog.position;
  }

  append(request: AppendRequest, holdUntil: AbortSignal | undefined, answer: AppendCallback): void {
    const { tenant, rights } = this.context;
    const observed = this.metrics.beginAppend(this.context, request);
    let cost: Cost;
    let held: Promise<void> | undefined;
    try {
      rights.requireWriter();
      observed.records = recordsIn(request.frame);
      cost = { records: Math.max(observed.records, 1), bytes: request.frame.length };
      held = this.account.beginFrame(cost, holdUntil, this.quota);
    } catch (error) {
      return this.fail(observed, error, holdUntil, answer);
    }
    const judged = (outcome: Verdict | Problem): void => {
      this.account.endFrame(cost);
      if ("code" in outcome) this.fail(observed, WeftlogError.from(outcome), holdUntil, answer);
      else this.succeed(observed, outcome, undefined, answer);
    };
    if (held === undefined && this.vlog.tryAppend(tenant, observed.request, rights.grant, judged)) return;
    this.appendAfterWaits(observed.request, cost, held).then(
      ({ verdict, blames }) => this.succeed(observed, verdict, blames, answer),
      (error: unknown) => this.fail(observed, error, holdUntil, answer),
    );
  }

  private async appendAfterWaits(request: AppendRequest, cost: Cost, held?: Promise<void>): Promise<JudgedFrame> {
    const { vlog, account, context } = this;
    if (held !== undefined) await held;
    try {
      if (held === undefined) return await vlog.append(context.tenant, request, context.rights.grant);
      // The token may have been revoked while the frame was held.
      const { tenant, rights } = await authorize(context.log, this.principal, request.tenant);
      const { verdict, blames } = await vlog.append(tenant, request, rights.grant);
      return { verdict: { frameBytes: account.frameBytes(cost), ...verdict }, blames };
    } finally {
      account.endFrame(cost);
    }
  }

  private succeed(
    observed: ObservedAppend,
    verdict: Verdict,
    blames: Blame[] | undefined,
    answer: AppendCallback,
  ): void {
    this.metrics.answered(observed, verdict, blames);
    answer(verdict);
  }

  private fail(
    observed: ObservedAppend,
    error: unknown,
    holdUntil: AbortSignal | undefined,
    answer: AppendCallback,
  ): void {
    noteIfRefused(this.context, error);
    this.metrics.failed(observed, problemOf(error));
    if (this.resend === undefined || !isMoving(error)) return answer(undefined, withPosition(this.vlog, error));
    this.resend(observed.request, holdUntil).then(answer, (failure: unknown) => answer(undefined, failure));
  }
}
