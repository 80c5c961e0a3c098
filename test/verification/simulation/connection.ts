import { setMaxListeners } from "node:events";
import type { CallRequest, Service } from "../../../apps/gateway/contract/service.ts";
import type { MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import type { CallName, Params, Result } from "../../../packages/wire/calls.ts";
import { type Problem, WeftlogError } from "../../../packages/wire/errors.ts";
import type { Machine } from "./machine.ts";
import type { Process } from "./process.ts";
import type { World } from "./world.ts";

const LOST: Problem = { code: "outcome_unknown", message: "the connection was lost" };
const BUSY: Problem = { code: "unavailable", message: "the gateway is busy" };
export const NO_GATEWAY: Problem = { code: "unavailable", message: "no gateway is within reach" };
const LATENCY_MS = 0.3;

/** Runs in the gateway's process. The signal aborts when the gateway learns that the connection is lost. */
export type Request<Answer> = (service: Service, signal: AbortSignal) => MaybePromise<Answer>;

/** With `canWait`, a change that is over its tenant's rate is held, and not refused. */
export function callOf<Name extends CallName>(
  token: string,
  name: Name,
  params: Params<Name>,
  canWait = false,
): Request<Result<Name>> {
  const request = { name, params } as CallRequest<Name>;
  return async (service, signal) => (await service.call<Name>(token, request, { signal, canWait })).result;
}

/**
 * A client's connection to one gateway at a time, in place of the WebSocket. It keeps requests in order. It has no
 * timeout, so a gateway that lives and never answers fails the run.
 */
export class Connection {
  /** The chance that a gateway turns a request away, as one with a full queue does. */
  refusalChance = 0;
  private readonly world: World;
  private readonly gateways: Machine[];
  private peer: { process: Process; service: Service; closing: AbortController } | undefined;
  private readonly unanswered = new Set<(problem: Problem) => void>();

  constructor(world: World, gateways = world.all("gateway")) {
    this.world = world;
    this.gateways = gateways;
  }

  /** Connects to a running gateway, unless it is connected. Returns `false` if none runs. */
  connect() {
    if (this.peer !== undefined) return true;
    const running = this.gateways.filter(({ process }) => process?.isPaused === false);
    if (running.length === 0) return false;
    const { process, gateway } = this.world.random.pick(running);
    this.peer = { process: process!, service: gateway!.service, closing: new AbortController() };
    setMaxListeners(0, this.peer.closing.signal);
    process!.exitListeners.add(this.drop);
    return true;
  }

  /** Calls `done` once. An error of the service that is no `WeftlogError` fails the run. */
  send<Answer>(request: Request<Answer>, done: (answer: Answer | Problem) => void) {
    const { clock, random } = this.world;
    if (!this.connect()) return clock.after(LATENCY_MS, () => done(NO_GATEWAY));
    const { process, service, closing } = this.peer!;
    const finish = (answer: Answer | Problem) => {
      if (this.unanswered.delete(finish)) done(answer);
    };
    const reply = (answer: Answer | Problem) => clock.after(LATENCY_MS, () => finish(answer));
    const serve = async () => {
      try {
        reply(random.chance(this.refusalChance) ? BUSY : await request(service, closing.signal));
      } catch (error) {
        if (error instanceof WeftlogError && error.code !== "internal") reply(error.toProblem());
        else clock.fail(error);
      }
    };
    this.unanswered.add(finish);
    process.after(LATENCY_MS, () => void serve());
  }

  /** Fails all unanswered requests as `outcome_unknown`. The gateway may still carry them out. */
  readonly drop = () => {
    if (this.peer === undefined) return;
    const { process, closing } = this.peer;
    this.peer = undefined;
    process.exitListeners.delete(this.drop);
    process.after(LATENCY_MS, () => closing.abort());
    for (const finish of this.unanswered) this.world.clock.after(0, () => finish(LOST));
  };
}
