import type { CallName, Params, Result } from "../../../packages/wire/calls.ts";
import type { ErrorCode, Problem } from "../../../packages/wire/errors.ts";
import { callOf, Connection } from "./connection.ts";
import { ADMIN_TOKEN } from "./gateway.ts";
import type { Machine } from "./machine.ts";
import type { World } from "./world.ts";

const RETRY_MS = 30;

/**
 * The cluster's operator. Each call has its own connection, which breaks only if the gateway dies. So no try is still
 * running when the next begins. That matters because the admin knows tenants by name: a `tenant.delete` that was left
 * running could delete the next tenant of that name.
 */
export class Admin {
  /** The gateways that it may use. By default, all. */
  gateways: Machine[] | undefined;
  private readonly world: World;

  constructor(world: World) {
    this.world = world;
  }

  /** Tries once. */
  call<Name extends CallName>(name: Name, params: Params<Name>, done?: (answer: Result<Name> | Problem) => void) {
    new Connection(this.world, this.gateways).send(callOf(ADMIN_TOKEN, name, params), (answer) => done?.(answer));
  }

  /** Repeats a call until it succeeds, or fails with the code `final`. Unless `isSettled`, an earlier try may still land. */
  retry<Name extends CallName>(
    name: Name,
    params: Params<Name>,
    done: (result: Result<Name>, isSettled: boolean) => void,
    final?: ErrorCode,
    isSettled = true,
  ) {
    this.call(name, params, (answer) => {
      if (!("code" in answer) || answer.code === final) done(answer as Result<Name>, isSettled);
      else
        this.world.clock.after(RETRY_MS, () =>
          this.retry(name, params, done, final, isSettled && answer.code !== "outcome_unknown"),
        );
    });
  }

  /** As `retry`, and runs the clock until the call has succeeded. */
  async complete<Name extends CallName>(name: Name, params: Params<Name>) {
    let result: Result<Name> | undefined;
    this.retry(name, params, (given) => (result = given));
    await this.world.until(`${name} succeeds`, () => result);
    return result!;
  }
}
