import { WeftlogError } from "../../../packages/wire/errors.ts";
import type { Service } from "./service.ts";

/** A `Service` that passes each request to `target()`. While there is no target, it is unavailable for `reason`. */
export function delegateTo(target: () => Service | undefined, reason: string = ""): Service {
  const refuse = (): Promise<never> => Promise.reject(new WeftlogError("unavailable", reason));
  return {
    get scheduler() {
      return target()?.scheduler;
    },
    get ownToken() {
      return target()?.ownToken ?? "";
    },
    authenticate: (token) => target()?.authenticate(token) ?? refuse(),
    call: (token, request, options) => target()?.call(token, request, options) ?? refuse(),
    append: (token, request, holdUntil) => target()?.append(token, request, holdUntil) ?? refuse(),
    lane: (token, tenant) => target()?.lane?.(token, tenant),
    claim: (token, claim, signal) => target()?.claim(token, claim, signal) ?? refuse(),
    read: (token, request, signal) => target()?.read(token, request, signal) ?? refuse(),
    tail: (token, request, wake) => target()?.tail?.(token, request, wake),
    hasServices: () => target()?.hasServices() ?? refuse(),
    whyNotReady: () => (target() === undefined ? reason : target()?.whyNotReady()),
  };
}
