import { randomUUID } from "node:crypto";
import { type Message, opaqueBody } from "../../../packages/log/messages.ts";
import { type Pending, PendingRequests } from "../../../packages/log/pending-requests.ts";
import type { Address, Host, Role } from "../../../packages/log/ports.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import { onAbort } from "../../../packages/primitives/abort.ts";
import type { Answer } from "../../../packages/wire/calls.ts";
import { type Problem, WeftlogError } from "../../../packages/wire/errors.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, ReadRequest, Verdict } from "../../../packages/wire/requests.ts";
import type { CallOptions, CallRequest, Claim } from "../contract/service.ts";
import type { AdminArguments, AdminRequestName, AdminResult } from "../log/admin-requests.ts";
import type { Authenticated, LogService, Principal } from "../log/log-service.ts";
import { LEASE_MS } from "../records/reader-quota.ts";
import { FORWARDERS, type Forwarding, isHarmless, type Method, sendForwarding } from "./forwarding.ts";

interface Forwarded {
  method: Method;
  values: unknown[];
  peer: string;
  resendAfterMs: number;
  isAborted: boolean;
  /** Whether its sender waits until it aborts, however long that is. */
  isPatient: boolean;
  settle(problem: Problem | undefined, value?: unknown): void;
}

/** A log that this gateway does not index. Its requests go over the bus to a gateway that does: see `Relay`. */
export class RemoteLog implements LogService, Role {
  readonly addresses: readonly Address[];
  private readonly host: Host;
  private readonly timing: Timing;
  private readonly id: string;
  private readonly name: string;
  /** When each gateway last offered to answer. The first live one gets everything, so that frames keep their order. */
  private readonly peers: Map<string, number> = new Map();
  private readonly pending: PendingRequests<Forwarded>;
  /** The ids of the pending changes, in rising order. The lowest is sent as `floor`. */
  private readonly changing: Set<number> = new Set();
  private isClosed: boolean = false;

  constructor(host: Host, timing: Timing, id: string, name: string) {
    this.host = host;
    this.timing = timing;
    this.id = id;
    this.name = name;
    this.addresses = [id, FORWARDERS];
    this.pending = new PendingRequests(host, {
      send: (request) => this.send(request),
      shouldGiveUp: ({ peer }) => !this.peers.has(peer),
      gaveUp: (request) => this.abandon(request),
    });
  }

  whyNotReady(): string | undefined {
    return this.peers.size > 0 && !this.isClosed ? undefined : "no gateway that indexes the log is up";
  }

  authenticate(principal: Principal): Promise<Authenticated> {
    return this.forward("authenticate", [principal]);
  }

  /** As JSON text, because MessagePack decoders rename some keys that users' metadata may have. */
  async call(principal: Principal, request: CallRequest, options: CallOptions = {}): Promise<Answer> {
    const values = [principal, JSON.stringify(request), options.canWait ?? false];
    return JSON.parse(await this.forward("call", values, 0, options.signal)) as Answer;
  }

  append(principal: Principal, request: AppendRequest, holdUntil?: AbortSignal): Promise<Verdict> {
    return this.forward("append", [principal, request, holdUntil !== undefined], 0, holdUntil);
  }

  async claim(principal: Principal, claim: Claim, signal?: AbortSignal): Promise<void> {
    if (claim.type !== "follow") return this.forward("claim", [principal, claim], 0, signal);
    const lease = { tenant: claim.tenant, id: randomUUID() };
    // What fails these also fails the subscription's next read, or lets the lease lapse.
    const tell = (type: "renew" | "unsubscribe"): void =>
      void this.claim(principal, { type, ...lease }).catch(() => {});
    await this.claim(principal, { type: "subscribe", ...lease });
    const timer = setInterval(() => tell("renew"), LEASE_MS / 3).unref();
    onAbort(signal, () => {
      clearInterval(timer);
      tell("unsubscribe");
    });
  }

  read(principal: Principal, request: ReadRequest, signal?: AbortSignal): Promise<Page> {
    return this.forward("read", [principal, request], request.waitMs && (request.idleWaitMs ?? request.waitMs), signal);
  }

  admin<Name extends AdminRequestName>(name: Name, ...values: AdminArguments<Name>): AdminResult<Name> {
    return this.forward(name, values) as AdminResult<Name>;
  }

  receive(message: Message): void {
    const body = opaqueBody<Forwarding>(message);
    if (body?.type === "offer") this.peers.set(body.from, this.host.monotonicMs());
    else if (body?.type === "forwarded") this.pending.take(body.id)?.settle(body.problem, body.value);
    else if (body?.type === "serving") this.extend(body.id);
  }

  tick(): void {
    const nowMs = this.host.monotonicMs();
    for (const [peer, atMs] of this.peers) if (nowMs - atMs > this.timing.detectMs) this.peers.delete(peer);
    this.pending.tick();
  }

  close(): void {
    this.isClosed = true;
    this.peers.clear();
    this.pending.tick();
  }

  private forward<Value>(method: Method, values: unknown[], waitMs: number = 0, signal?: AbortSignal): Promise<Value> {
    const [peer] = this.peers.keys();
    if (peer === undefined || this.isClosed) {
      return Promise.reject(
        new WeftlogError("unavailable", `no gateway that indexes log "${this.name}" is up; try again`),
      );
    }
    return new Promise((resolve, reject) => {
      const id = this.pending.nextId++;
      const settle = (problem: Problem | undefined, value?: unknown): void => {
        this.changing.delete(id);
        stopListening();
        if (problem === undefined) resolve(value as Value);
        else reject(WeftlogError.from(problem));
      };
      const [isAborted, isPatient] = [signal?.aborted ?? false, signal !== undefined];
      const { retryMs: resendAfterMs, giveUpMs } = this.timing;
      const stopListening = onAbort(isAborted ? undefined : signal, () => {
        request.isAborted = true;
        this.pending.send(request);
      });
      if (!isHarmless(method)) this.changing.add(id);
      const forwarded = { method, values, peer, resendAfterMs, isAborted, isPatient, settle };
      const request = this.pending.add(forwarded, waitMs + 3 * giveUpMs, id);
    });
  }

  private send(request: Pending<Forwarded>): number {
    const { id, method, values, peer } = request;
    const [floor = this.pending.nextId] = this.changing;
    sendForwarding(this.host, peer, { type: "forward", from: this.id, id, floor, method, values });
    if (request.isAborted) sendForwarding(this.host, peer, { type: "abort", from: this.id, id });
    return (request.resendAfterMs = Math.min(2 * request.resendAfterMs, 2 * this.timing.detectMs));
  }

  /**
   * The relay is still serving the request, so its deadline moves. A frame that a quota holds stops counting for
   * `floor`, or the relay would have to keep every later answer meanwhile. The frame still cannot run twice, since the
   * relay starts no change below `floor`. The price is that its outcome is unknown if its answer is lost.
   */
  private extend(id: number): void {
    const request = this.pending.get(id);
    if (request === undefined) return;
    request.deadlineMs = this.host.monotonicMs() + 3 * this.timing.giveUpMs;
    if (request.isPatient) this.changing.delete(id);
  }

  private abandon(request: Forwarded): void {
    const message = `the gateway that answers for log "${this.name}" went silent`;
    request.settle({ code: isHarmless(request.method) ? "unavailable" : "outcome_unknown", message });
  }
}
