import { randomUUID } from "node:crypto";
import { LRUCache } from "lru-cache";
import type { Message, LeaderRequest } from "../../../packages/log/messages.ts";
import { type Address, FORWARDERS, type Host, type Role } from "../../../packages/log/ports.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import { onAbort } from "../../../packages/primitives/abort.ts";
import type { DirectoryRow } from "../../../packages/vlog/index/catalog.ts";
import type { Answer, ListOptions, Quota, Result } from "../../../packages/wire/calls.ts";
import { type Problem, WeftlogError } from "../../../packages/wire/errors.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, ReadRequest, Verdict } from "../../../packages/wire/requests.ts";
import type { Principal, LogService, TenantCallName } from "../contract/log-service.ts";
import type { CallOptions, CallRequest, Claim, Identity } from "../contract/service.ts";
import type { CopyCallName } from "../log/backup-reads.ts";
import { LEASE_MS } from "../records/reader-quota.ts";
import { isHarmless, type Method } from "./forwarding.ts";

interface Forwarded {
  method: Method;
  values: unknown[];
  peer: string;
  repeatAfterMs: number;
  repeatAtMs: number;
  deadlineMs: number;
  isAborted: boolean;
  /** Its sender waits until it aborts, however long that is. */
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
  private readonly pending: Map<number, Forwarded> = new Map();
  /** The ids of the pending requests that change something and are not held, in rising order. */
  private readonly changing: Set<number> = new Set();
  private readonly rows: LRUCache<string, DirectoryRow> = new LRUCache({ max: 10_000 });
  private nextId: number = 1;
  private isClosed: boolean = false;

  constructor(host: Host, timing: Timing, id: string, name: string) {
    this.host = host;
    this.timing = timing;
    this.id = id;
    this.name = name;
    this.addresses = [id, FORWARDERS];
  }

  whyNotReady(): string | undefined {
    return this.peers.size > 0 && !this.isClosed ? undefined : "no gateway that indexes the log is up";
  }

  authenticate(token: string): Promise<Identity> {
    return this.forward("authenticate", [token]);
  }

  /** As JSON text, because MessagePack decoders rename some keys that users' metadata may have. */
  async call(caller: Principal, request: CallRequest<TenantCallName>, options: CallOptions = {}): Promise<Answer> {
    const values = [caller, JSON.stringify(request), options.canWait ?? false];
    return JSON.parse(await this.forward("call", values, 0, options.signal)) as Answer;
  }

  append(caller: Principal, request: AppendRequest, patience?: AbortSignal): Promise<Verdict> {
    return this.forward("append", [caller, request, patience !== undefined], 0, patience);
  }

  async claim(caller: Principal, claim: Claim, signal?: AbortSignal): Promise<void> {
    if (claim.type !== "follow") return this.forward("claim", [caller, claim], 0, signal);
    const lease = { tenant: claim.tenant, id: randomUUID() };
    // What fails these also fails the subscription's next read, or lets the lease lapse.
    const tell = (type: "renew" | "unsubscribe"): void => void this.claim(caller, { type, ...lease }).catch(() => {});
    await this.claim(caller, { type: "subscribe", ...lease });
    const timer = setInterval(() => tell("renew"), LEASE_MS / 3).unref();
    onAbort(signal, () => {
      clearInterval(timer);
      tell("unsubscribe");
    });
  }

  read(caller: Principal, request: ReadRequest, signal?: AbortSignal): Promise<Page> {
    return this.forward("read", [caller, request], request.waitMs && (request.idleWaitMs ?? request.waitMs), signal);
  }

  petition(petition: LeaderRequest): Promise<unknown> {
    return this.forward("petition", [petition]);
  }

  askErasure(): Promise<number> {
    return this.forward("askErasure", []);
  }

  confirmClock(ignore: boolean): Promise<void> {
    return this.forward("confirmClock", [ignore]);
  }

  clearAux(): Promise<void> {
    return this.forward("clearAux", []);
  }

  defaultQuota(): Promise<Quota> {
    return this.forward("defaultQuota", []);
  }

  setDefaultQuota(quota: Quota): Promise<void> {
    return this.forward("setDefaultQuota", [quota]);
  }

  copy(request: CallRequest<CopyCallName>): Promise<Result<CopyCallName>> {
    return this.forward("copy", [request]);
  }

  describe(current: boolean): Promise<{ cluster: string; names: string[] }> {
    return this.forward("describe", [current]);
  }

  async lookUp(name: string, current: boolean): Promise<DirectoryRow | undefined> {
    const row =
      (current ? undefined : this.rows.get(name)) ??
      (await this.forward<DirectoryRow | undefined>("lookUp", [name, current]));
    this.rows.set(name, row);
    return row;
  }

  listDirectory(options: ListOptions): Promise<{ rows: DirectoryRow[]; next?: string }> {
    return this.forward("listDirectory", [options]);
  }

  register(name: string, log: number): Promise<DirectoryRow> {
    return this.forward("register", [name, log]);
  }

  unregister(row: DirectoryRow): Promise<void> {
    this.rows.delete(row.name);
    return this.forward("unregister", [row]);
  }

  receive(message: Message): void {
    if (message.type === "offer") this.peers.set(message.from, this.host.monotonicMs());
    else if (message.type === "forwarded") this.pending.get(message.id)?.settle(message.problem, message.value);
    else if (message.type === "serving") this.extend(message.id);
  }

  tick(): void {
    const nowMs = this.host.monotonicMs();
    for (const [peer, atMs] of this.peers) if (nowMs - atMs > this.timing.detectMs) this.peers.delete(peer);
    for (const [id, request] of this.pending) {
      if (!this.peers.has(request.peer) || nowMs > request.deadlineMs) this.abandon(request);
      else if (nowMs >= request.repeatAtMs) this.send(id, request);
    }
  }

  close(): void {
    this.isClosed = true;
    for (const request of this.pending.values()) this.abandon(request);
  }

  private forward<Value>(method: Method, values: unknown[], waitMs: number = 0, signal?: AbortSignal): Promise<Value> {
    const [peer] = this.peers.keys();
    if (peer === undefined || this.isClosed) {
      return Promise.reject(
        new WeftlogError("unavailable", `no gateway that indexes log "${this.name}" is up; try again`),
      );
    }
    return new Promise((resolve, reject) => {
      const id = this.nextId++;
      const abort = (): void => {
        request.isAborted = true;
        this.send(id, request);
      };
      const settle = (problem: Problem | undefined, value?: unknown): void => {
        this.pending.delete(id);
        this.changing.delete(id);
        stopListening();
        if (problem === undefined) resolve(value as Value);
        else reject(WeftlogError.from(problem));
      };
      const times = {
        repeatAfterMs: this.timing.retryMs,
        repeatAtMs: 0,
        deadlineMs: this.host.monotonicMs() + waitMs + 3 * this.timing.giveUpMs,
      };
      const [isAborted, isPatient] = [signal?.aborted ?? false, signal !== undefined];
      const request: Forwarded = { method, values, peer, isAborted, isPatient, settle, ...times };
      this.pending.set(id, request);
      if (!isHarmless(method)) this.changing.add(id);
      const stopListening = onAbort(isAborted ? undefined : signal, abort);
      this.send(id, request);
    });
  }

  private send(id: number, request: Forwarded): void {
    const { method, values, peer } = request;
    const [floor = this.nextId] = this.changing;
    request.repeatAfterMs = Math.min(2 * request.repeatAfterMs, 2 * this.timing.detectMs);
    request.repeatAtMs = this.host.monotonicMs() + request.repeatAfterMs;
    this.host.send(peer, { type: "forward", from: this.id, id, floor, method, values });
    if (request.isAborted) this.host.send(peer, { type: "abort", from: this.id, id });
  }

  /**
   * A held frame must not keep the floor down, or the relay would keep every later answer. Below the floor it still
   * cannot run twice; only, if its answer is lost, its outcome may be unknown.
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
