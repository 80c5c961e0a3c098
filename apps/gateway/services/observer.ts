/** The in-process client through which a gateway lists, describes and rewinds services, for its routes and its metrics. */
import { unlessAborted } from "../../../packages/primitives/abort.ts";
import type { Client } from "../../../packages/sdk/index.ts";
import type * as Library from "../../../packages/sdk/libraries/any-service.ts";
import { tooLarge, WeftlogError } from "../../../packages/wire/errors.ts";
import { SERVICES_TENANT } from "../../../packages/wire/names.ts";
import { libraryService } from "../contract/library-service.ts";
import type { Service } from "../contract/service.ts";
import { CLIENT_BYTES, parsedBytesOf, RETRY_MS } from "../fairness/library-cost.ts";

const MIB = 1024 * 1024;
/** The most that is read from one tenant, as parsed. A tenant with more bookkeeping has its lag left uncounted. */
const MAX_TENANT_BYTES = 16 * MIB;
/** The same for a service's shared books. It is enough for about 100,000 tenants that are behind. */
const MAX_SHARED_BYTES = 128 * MIB;

export interface Observer {
  service: Service;
  token: string;
  signal: AbortSignal;
  /** Charges for memory that is held until the work ends. It may throw to refuse. */
  hold?: (bytes: number) => void;
  /** Whether the work changes something, so that it may be half done if it is cut short. */
  isChange?: boolean;
}

export type ObserverWork<Result> = (client: Client, library: typeof Library, signal: AbortSignal) => Promise<Result>;

/** Runs `work` with a client that has the token's rights. Nothing of the client outlives the work, or the signal. */
export async function observing<Result>(observer: Observer, work: ObserverWork<Result>): Promise<Result> {
  // Loaded on first use, so that a server starts without the SDK and RxJS.
  const { localClient } = await import("../socket/local-client.ts");
  const library = await import("../../../packages/sdk/libraries/any-service.ts");
  const { token, signal, hold } = observer;
  hold?.(CLIENT_BYTES);
  const client = await localClient(meteredService(observer, library.COUNTS_AT_ONCE), token, { retryMs: RETRY_MS });
  try {
    return await unlessAborted(signal, () => work(client, library, signal));
  } catch (error) {
    if (!signal.aborted) throw error;
    if (observer.isChange) throw new WeftlogError("outcome_unknown", "the server is stopping; try again");
    throw new WeftlogError("unavailable", "the server is stopping, or the description took too long; try again");
  } finally {
    await client.close();
  }
}

/**
 * The service as a description sees it. The tenants did not ask for its reads, so they pay nothing for them: neither
 * from their quotas nor from their share of the event loop.
 */
function meteredService({ service, hold }: Observer, tenantsAtOnce: number): Service {
  const readBytes = new Map<string, number>();
  let [allBytes, largestBytes, heldBytes] = [0, 0, 0];
  const charge = (tenant: string, bytes: number): void => {
    const [total, isShared] = [(readBytes.get(tenant) ?? 0) + bytes, tenant === SERVICES_TENANT];
    const limit = isShared ? MAX_SHARED_BYTES : MAX_TENANT_BYTES;
    if (total > limit) throw tooLarge("bookkeeping", limit, "bytes a request");
    readBytes.set(tenant, total);
    if (isShared) return hold?.(bytes);
    // What was read from a tenant is dropped once its lag is counted, so only a few tenants are in memory together.
    allBytes += bytes;
    largestBytes = Math.max(largestBytes, total);
    const peakBytes = Math.min(allBytes, tenantsAtOnce * largestBytes);
    hold?.(peakBytes - heldBytes);
    heldBytes = peakBytes;
  };
  const paced = libraryService(service, SERVICES_TENANT, true);
  return {
    ...paced,
    async read(token, request, signal) {
      const page = await paced.read(token, request, signal);
      charge(request.tenant, parsedBytesOf(page.records));
      return page;
    },
  };
}
