import { LRUCache } from "lru-cache";
import { andThen, type MaybePromise, orElse } from "../../../packages/primitives/maybe-promise.ts";
import { hasCode } from "../../../packages/wire/errors.ts";
import { unauthenticated } from "../../../packages/wire/rights.ts";
import { addressOf } from "../auth/tokens.ts";
import { type Directory, isMissingTenant, isMoving } from "../log/directory.ts";
import type { LogStep } from "../log/log-service.ts";
import type { GatewayLogs } from "../log/logs.ts";

const MAX_HOMES = 100_000;

/**
 * Takes the requests of tenants' stored tokens to their logs. A token names the log and the id that its tenant had when
 * it was made. If the tenant has since moved, or come from another cluster, the directory knows it by that address too.
 * Either way only the token's hash, in the tenant's own log, makes it valid.
 */
export class TokenHomes {
  private readonly logs: GatewayLogs;
  private readonly directory: Directory;
  /** By token, for those that were found by an alias: the name of their tenant. */
  private readonly homes: LRUCache<string, string> = new LRUCache({ maxSize: MAX_HOMES, sizeCalculation: () => 1 });

  constructor(logs: GatewayLogs, directory: Directory) {
    this.logs = logs;
    this.directory = directory;
  }

  /** The tenant's name, if the token is known to be found by that and not by its address. */
  homeOf(token: string): string | undefined {
    return this.homes.size === 0 ? undefined : this.homes.get(token);
  }

  onLogOfToken<Value>(token: string, step: LogStep<Value>): MaybePromise<Value> {
    const home = this.homeOf(token);
    if (home !== undefined) return this.atHome(token, home, step);
    const address = addressOf(token);
    if (address === undefined) return Promise.reject(unauthenticated());
    const atAddress = andThen(this.logs.get(address.log), (log) =>
      log ? step(log, { token }) : Promise.reject(unauthenticated()),
    );
    return orElse(atAddress, async (error) => {
      if (!hasCode(error, "unauthenticated", "unavailable")) throw error;
      return this.atHome(token, await this.findHome(token, error), step);
    });
  }

  private atHome<Value>(token: string, name: string, step: LogStep<Value>): MaybePromise<Value> {
    return orElse(this.directory.onLogOfTenant(name, { token }, step), async (error) => {
      // The tenant may be gone, or only the thing that the request names.
      if (isMissingTenant(error)) await this.authenticate(token, name);
      throw error;
    });
  }

  private async authenticate(token: string, name: string): Promise<void> {
    try {
      await this.directory.onLogOfTenant(name, { token }, (log, principal) => log.authenticate(principal));
    } catch (error) {
      throw isMissingTenant(error) ? unauthenticated() : error;
    }
  }

  /** `failure` is what the token met at its address. It stands unless another tenant has more to say. */
  private async findHome(token: string, failure: unknown): Promise<string> {
    const { log, tenant: id } = addressOf(token)!;
    // During an outage the directory may be unable to catch up too, and what it has already is worth a try.
    const isCurrent = hasCode(failure, "unauthenticated") || isMoving(failure);
    const names = await this.logs.first.admin("namesWithAlias", { log, id }, isCurrent).catch((error: unknown) => {
      throw isCurrent ? error : failure;
    });
    for (const name of names) {
      try {
        await this.authenticate(token, name);
        this.homes.set(structuredClone(token), name);
        return name;
      } catch (error) {
        if (!hasCode(failure, "unauthenticated") || (error as Error).message !== unauthenticated().message)
          failure = error;
      }
    }
    throw failure;
  }
}
