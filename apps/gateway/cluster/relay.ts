import { type Message, opaqueBody } from "../../../packages/log/messages.ts";
import type { Address, Host, Role } from "../../../packages/log/ports.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import { problemOf, WeftlogError } from "../../../packages/wire/errors.ts";
import type { AppendRequest, ReadRequest } from "../../../packages/wire/requests.ts";
import type { CallRequest, Claim } from "../contract/service.ts";
import type { AdminArguments } from "../log/admin-requests.ts";
import type { LogService, Principal } from "../log/log-service.ts";
import {
  FORWARDERS,
  type Forwarding,
  type ForwardingOf,
  isHarmless,
  type Method,
  sendForwarding,
} from "./forwarding.ts";

/** Far longer than any message can be under way, or any forwarder repeats one. */
const FORGET_FORWARDER_MS = 3_600_000;

interface Forwarder {
  floor: number;
  heardMs: number;
  running: Map<number, AbortController>;
  /** Answers to changes, so that a repeated request is not run twice. Each is kept until `floor` passes its id. */
  answers: Map<number, ForwardingOf<"forwarded">>;
}

export interface RelayOptions {
  host: Host;
  timing: Timing;
  /** The gateway run's id. */
  id: string;
  /** Asked for each request, since a rebuilt index brings a new one. */
  log(): LogService;
  isServing(): boolean;
}

/** Answers other gateways' requests for a log that this one indexes: see `RemoteLog`. */
export class Relay implements Role {
  readonly addresses: readonly [Address];
  private readonly options: RelayOptions;
  private readonly forwarders: Map<string, Forwarder> = new Map();
  private offerAtMs: number = -Infinity;

  constructor(options: RelayOptions) {
    this.options = options;
    this.addresses = [`relay-${options.id}`];
  }

  receive(message: Message): void {
    const body = opaqueBody<Forwarding>(message);
    if (body?.type === "forward") this.take(body);
    else if (body?.type === "abort") this.forwarders.get(body.from)?.running.get(body.id)?.abort();
  }

  tick(): void {
    const { host, timing } = this.options;
    const nowMs = host.monotonicMs();
    if (nowMs < this.offerAtMs) return;
    this.offerAtMs = nowMs + timing.heartbeatMs;
    if (this.options.isServing()) sendForwarding(host, FORWARDERS, { type: "offer", from: this.addresses[0] });
    for (const [id, { heardMs }] of this.forwarders)
      if (nowMs - heardMs > FORGET_FORWARDER_MS) this.forwarders.delete(id);
  }

  private take(request: ForwardingOf<"forward">): void {
    const { host } = this.options;
    const { from, id, floor, method } = request;
    const forwarder = this.forwarders.get(from) ?? { floor, heardMs: 0, running: new Map(), answers: new Map() };
    this.forwarders.set(from, forwarder);
    forwarder.heardMs = host.monotonicMs();
    if (floor > forwarder.floor)
      for (const old of forwarder.answers.keys()) if (old < floor) forwarder.answers.delete(old);
    forwarder.floor = Math.max(forwarder.floor, floor);
    const kept = forwarder.answers.get(id);
    if (kept !== undefined) sendForwarding(host, from, kept);
    else if (forwarder.running.has(id)) this.reassure(request);
    else if (isHarmless(method) || id >= forwarder.floor) void this.answer(forwarder, request);
  }

  /** Tells the sender to keep waiting. Only for the requests that a quota may hold back for any length of time. */
  private reassure({ from, id, method }: ForwardingOf<"forward">): void {
    if (method === "append" || method === "call" || method === "claim")
      sendForwarding(this.options.host, from, { type: "serving", id });
  }

  private async answer(forwarder: Forwarder, { from, id, method, values }: ForwardingOf<"forward">): Promise<void> {
    const { host } = this.options;
    const controller = new AbortController();
    const answer: ForwardingOf<"forwarded"> = { type: "forwarded", id };
    forwarder.running.set(id, controller);
    try {
      answer.value = await this.run(method, values, controller.signal);
    } catch (error) {
      if (!(error instanceof WeftlogError)) host.note("error", "a forwarded request failed", { err: error });
      answer.problem = problemOf(error);
    }
    forwarder.running.delete(id);
    if (!isHarmless(method)) forwarder.answers.set(id, answer);
    sendForwarding(host, from, answer);
  }

  /** An abort signal cannot be forwarded, so `signal` stands in for the sender's. */
  private async run(method: Method, values: unknown[], signal: AbortSignal): Promise<unknown> {
    const log = this.options.log();
    const [principal, request, canWait] = values as [Principal, unknown, boolean];
    switch (method) {
      case "authenticate":
        return log.authenticate(principal);
      case "read":
        return log.read(principal, request as ReadRequest, signal);
      case "claim":
        return log.claim(principal, request as Claim, signal);
      case "append":
        return log.append(principal, request as AppendRequest, canWait ? signal : undefined);
      case "call":
        return JSON.stringify(
          await log.call(principal, JSON.parse(request as string) as CallRequest, { signal, canWait }),
        );
      default:
        return log.admin(method, ...(values as AdminArguments<typeof method>));
    }
  }
}
