import { type Message, opaque, opaqueBody } from "../../../packages/log/messages.ts";
import type { Address, Host, Role } from "../../../packages/log/ports.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import { SYSTEM_TENANT, type VirtualLogs } from "../../../packages/vlog/contract.ts";
import type { Quota } from "../../../packages/wire/calls.ts";
import { type Problem, problemOf, WeftlogError } from "../../../packages/wire/errors.ts";
import { Account, type TenantUse } from "./account.ts";
import { FramesInFlight } from "./frames-in-flight.ts";

/** An unchanged use is reported again this often. Another gateway's report expires after three such periods. */
const REPEAT_MS = 1000;
const COUNT_READS_MS = 60_000;
const TENANTS_PER_MESSAGE = 2000;
const NO_QUOTA: Quota = {};
/** The address of the `Accounts` of every gateway that indexes the log. */
const ACCOUNTS: Address = "accounts";

export type UsesMessage = { type: "uses"; from: string; uses: TenantUse[] };

interface Tracked {
  account: Account;
  /** The last report to the other gateways, unless it said that nothing is used. */
  reported: { use: TenantUse; atMs: number } | undefined;
}

/** The accounts of the tenants that are active on one log. It tells the other gateways what each uses here. */
export class Accounts implements Role {
  readonly addresses: readonly Address[] = [ACCOUNTS];
  private readonly host: Host;
  private readonly vlog: VirtualLogs;
  private readonly id: string;
  private readonly measureEveryMs: number;
  private readonly tracked: Map<number, Tracked> = new Map();
  private readonly inFlight: FramesInFlight;
  private measuredMs: number;
  private countedReadsMs: number;

  constructor(host: Host, timing: Timing, id: string, vlog: VirtualLogs) {
    this.host = host;
    this.vlog = vlog;
    this.id = id;
    this.inFlight = new FramesInFlight(host, () => vlog.hasSeveralActiveTenants);
    this.measureEveryMs = vlog.isSingleProcess ? REPEAT_MS : Math.min(timing.heartbeatMs, REPEAT_MS);
    this.measuredMs = this.countedReadsMs = host.monotonicMs();
  }

  /** An idle account is dropped, so call this again after each `await` instead of keeping the result. */
  of(tenant: number): Account {
    const known = this.tracked.get(tenant);
    if (known !== undefined) return known.account;
    const account = new Account({
      nowMs: () => this.host.monotonicMs(),
      quota: () => {
        const row = this.vlog.tenant(tenant);
        return row === undefined ? NO_QUOTA : this.vlog.quota(row);
      },
      throttled: (ms) => this.vlog.noteThrottled(tenant, ms),
      inFlight: this.inFlight,
    });
    this.tracked.set(tenant, { account, reported: undefined });
    return account;
  }

  ifActive(tenant: number): Account | undefined {
    return this.tracked.get(tenant)?.account;
  }

  /** Fails every request that waits for a quota. */
  fail(problem: Problem): void {
    for (const { account } of this.tracked.values()) account.fail(() => WeftlogError.from(problem));
  }

  receive(message: Message): void {
    const body = opaqueBody<UsesMessage>(message);
    if (body?.type !== "uses" || body.from === this.id) return;
    const atMs = this.host.monotonicMs();
    for (const use of body.uses) {
      if (isNothing(use)) this.tracked.get(use.tenant)?.account.peers.delete(body.from);
      else this.of(use.tenant).peers.set(body.from, { use, atMs });
    }
  }

  tick(): void {
    const nowMs = this.host.monotonicMs();
    const elapsedMs = nowMs - this.measuredMs;
    if (elapsedMs < this.measureEveryMs) return;
    this.measuredMs = nowMs;
    if (nowMs - this.countedReadsMs >= COUNT_READS_MS && this.vlog.whyNotReady() === undefined) this.countReads(nowMs);
    const uses: TenantUse[] = [];
    for (const [tenant, tracked] of this.tracked) {
      const { account } = tracked;
      dropLapsed(account, nowMs);
      const { waitingBytes, subscriptions } = account;
      const use = { tenant, rates: account.measure(elapsedMs), subscriptions, waitingBytes };
      if (!this.vlog.isSingleProcess && shouldReport(use, tracked.reported, nowMs)) {
        uses.push(use);
        tracked.reported = isNothing(use) ? undefined : { use, atMs: nowMs };
      }
      if (!account.isUsed && account.isIdle && tracked.reported === undefined)
        account.isDropped = this.tracked.delete(tenant);
      account.isUsed = false;
    }
    while (uses.length > 0) {
      this.host.send(
        ACCOUNTS,
        opaque<UsesMessage>({ type: "uses", from: this.id, uses: uses.splice(0, TENANTS_PER_MESSAGE) }),
      );
    }
  }

  /** Writes the bytes read to the log. They are retried only if known to be unwritten, so nobody is billed twice. */
  private countReads(nowMs: number): void {
    this.countedReadsMs = nowMs;
    const all: [tenant: number, bytes: number][] = [];
    for (const [tenant, { account }] of this.tracked) if (account.readBytes > 0) all.push([tenant, account.readBytes]);
    for (const [tenant] of all) this.of(tenant).readBytes = 0;
    while (all.length > 0) {
      const reads = all.splice(0, TENANTS_PER_MESSAGE);
      this.vlog.command(SYSTEM_TENANT, { type: "countReads", reads }).catch((error: unknown) => {
        if (problemOf(error).code === "outcome_unknown") return;
        for (const [tenant, bytes] of reads) this.of(tenant).readBytes += bytes;
      });
    }
  }
}

function dropLapsed({ peers, leases }: Account, nowMs: number): void {
  for (const [peer, { atMs }] of peers) if (nowMs - atMs > 3 * REPEAT_MS) peers.delete(peer);
  // A renewed lease moves to the end of the map, so the map is in order of expiry.
  for (const [id, untilMs] of leases) {
    if (untilMs > nowMs) return;
    leases.delete(id);
  }
}

function isNothing({ rates, subscriptions, waitingBytes }: TenantUse): boolean {
  return subscriptions + waitingBytes === 0 && rates.every((rate) => rate === 0);
}

function shouldReport(use: TenantUse, reported: Tracked["reported"], nowMs: number): boolean {
  if (reported === undefined) return !isNothing(use);
  const { rates, subscriptions, waitingBytes } = reported.use;
  const isSame = use.subscriptions === subscriptions && use.waitingBytes === waitingBytes;
  return !isSame || use.rates.some((rate, at) => rate !== rates[at]) || nowMs - reported.atMs >= REPEAT_MS;
}
