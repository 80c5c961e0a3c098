import type { MaybePromise } from "../../../packages/primitives/maybe-promise.ts";
import { delegateTo } from "./delegate.ts";
import type { Service } from "./service.ts";

/** Small, since a library decodes a whole page without yielding. */
const PAGE_BYTES = 64 * 1024;

/**
 * The service as one of the SDK's libraries sees it when the gateway runs that library itself. A library may parse a
 * megabyte as soon as it has an answer, so each answer first waits for a turn on the event loop of the tenant `payer`.
 */
export function libraryService(service: Service, payer: string, isUncharged: boolean): Service {
  async function inTurn<Value>(answer: MaybePromise<Value>): Promise<Value> {
    const value = await answer;
    await service.scheduler?.take(payer);
    return value;
  }
  return {
    ...delegateTo(() => service),
    lane: undefined,
    tail: undefined,
    call: (token, request, options) => inTurn(service.call(token, request, options)),
    read: (token, request, signal) =>
      inTurn(service.read(token, { ...request, maxBytes: PAGE_BYTES, isUncharged }, signal)),
  };
}
