/**
 * The roles get time and chance from their `Host`. A gateway's service layer does not: it uses promises, Node's timers,
 * `Date.now`, `performance.now` and `randomBytes`. While the simulator runs, those globals are replaced by ones that
 * belong to the simulated process whose turn it is.
 *
 * A turn is one task of a process, with all the microtasks that follow from it. The clock ends each turn before it
 * starts the next, so a promise's continuation always runs as the process that made it. A process that is paused or
 * dead gets no turn. The real event loop never runs meanwhile, so one thread can run only one simulation at a time.
 */
import crypto from "node:crypto";
import { syncBuiltinESMExports } from "node:module";
import timers from "node:timers/promises";
import type { Host } from "../../../packages/log/ports.ts";

/** What stands behind the globals during a turn. */
export interface Runtime {
  host: Host;
  after(delayMs: number, task: () => void): void;
}

const realNextTick = process.nextTick.bind(process);

let current: Runtime | undefined;
let isInstalled = false;
let hasAskedForTick = false;

export function beginTurn(runtime: Runtime) {
  current = runtime;
}

export function isInTurn() {
  return current !== undefined;
}

/** Resolves once no microtask is left, and no callback of `process.nextTick`. */
export async function endTurn() {
  await Promise.resolve();
  for (let isBusy = true; isBusy; hasAskedForTick = false) {
    // A tick that a microtask asks for runs after all other microtasks.
    await new Promise(realNextTick);
    isBusy = hasAskedForTick;
  }
  current = undefined;
}

/** Calls may nest. Only the outermost one pays for replacing the globals. */
export function withVirtualGlobals<Result>(run: () => Promise<Result>) {
  if (isInstalled) return run();
  const restore = install();
  return run().finally(restore);
}

class VirtualTimer {
  isCleared = false;

  constructor(runtime: Runtime, delayMs: number, task: () => void) {
    // Like Node, it waits for a millisecond at least.
    runtime.after(Math.max(delayMs, 1), () => this.isCleared || task());
  }
}

/** Returns the function that puts the real globals back. */
function install() {
  const realClearTimeout = clearTimeout;
  const restores = [
    replace(Date, "now", ({ host }) => host.wallMs()),
    replace(performance, "now", ({ host }) => host.monotonicMs()),
    replace(globalThis, "setImmediate", ({ host }, task: () => void) => host.later(task)),
    replace(globalThis, "setTimeout", (runtime, task: () => void, ms: number) => new VirtualTimer(runtime, ms, task)),
    replace(globalThis, "clearTimeout", (_, timer?: VirtualTimer | NodeJS.Timeout) => {
      if (timer instanceof VirtualTimer) timer.isCleared = true;
      else realClearTimeout(timer);
    }),
    replace(timers, "setTimeout", (runtime, ms: number) => new Promise<void>((wake) => runtime.after(ms, wake))),
    replace(crypto, "randomBytes", ({ host }, length: number) =>
      Buffer.from(Array.from({ length }, () => Math.floor(256 * host.random()))),
    ),
    watchTicks(),
  ];
  // This makes named imports, such as that of `randomBytes`, follow the replacements.
  syncBuiltinESMExports();
  isInstalled = true;
  return () => {
    for (const restore of restores) restore();
    syncBuiltinESMExports();
    isInstalled = false;
    current = undefined;
  };
}

/** Lets `endTurn` know of each call. Assignments are ignored, since Vitest puts the real function back at any time. */
function watchTicks() {
  const real = Object.getOwnPropertyDescriptor(process, "nextTick")!;
  const nextTick: typeof realNextTick = (...values) => {
    hasAskedForTick = true;
    realNextTick(...values);
  };
  Object.defineProperty(process, "nextTick", { get: () => nextTick, set: () => {} });
  return () => Object.defineProperty(process, "nextTick", real);
}

/** Outside a turn, the real function is still the one that runs. */
function replace<Owner extends object, Values extends unknown[]>(
  owner: Owner,
  name: keyof Owner,
  virtual: (runtime: Runtime, ...values: Values) => unknown,
) {
  const real = owner[name] as (...values: Values) => unknown;
  Reflect.set(owner, name, (...values: Values) => (current ? virtual(current, ...values) : real.apply(owner, values)));
  return () => Reflect.set(owner, name, real);
}
