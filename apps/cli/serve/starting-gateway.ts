import type { Logger } from "pino";
import type { RoleOptions } from "../../../packages/log/runtime/cluster-process.ts";
import type { Metrics } from "../../../packages/telemetry/metrics.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import type { Service } from "../../gateway/contract/service.ts";
import { type GatewayOptions, startGateway } from "../../gateway/server.ts";
import type { RoleFlags } from "../options/role-options.ts";
import type { Backend } from "./listen.ts";
import { roleOptions } from "./run-role.ts";

const WAITING = "the gateway is waiting for NATS";

/** Resolves as soon as the directory is locked, so that the gateway can listen, and say what it is waiting for. */
export async function startingGateway(
  flags: RoleFlags,
  own: Omit<GatewayOptions, keyof RoleOptions>,
  logger: Logger,
  metrics: Metrics,
): Promise<Backend> {
  const giveUp = new AbortController();
  const options = roleOptions(flags, logger, metrics, giveUp.signal);
  let service: Service | undefined;
  let onLocked = (): void => {};
  const locked = new Promise<void>((resolve) => (onLocked = resolve));
  const connect: RoleOptions["connect"] = (fail) => {
    onLocked();
    return options.connect(fail);
  };
  const starting = startGateway({ ...options, ...own, connect }).then((gateway) => {
    service = gateway.service;
    logger.info({ server: options.name }, "started");
    return gateway;
  });
  await Promise.race([locked, starting]);
  return {
    service: onceThere(() => service),
    failed: starting.then(
      ({ failed }) => failed,
      (error: Error) => error,
    ),
    close: async () => {
      if (service === undefined) giveUp.abort();
      await (await starting.catch(() => undefined))?.close();
    },
  };
}

function onceThere(service: () => Service | undefined): Service {
  const refuse = (): Promise<never> => Promise.reject(new WeftlogError("unavailable", WAITING));
  return {
    get scheduler() {
      return service()?.scheduler;
    },
    get ownToken() {
      return service()?.ownToken ?? "";
    },
    authenticate: (token) => service()?.authenticate(token) ?? refuse(),
    call: (token, request, options) => service()?.call(token, request, options) ?? refuse(),
    append: (token, request, holdUntil) => service()?.append(token, request, holdUntil) ?? refuse(),
    claim: (token, claim, signal) => service()?.claim(token, claim, signal) ?? refuse(),
    read: (token, request, signal) => service()?.read(token, request, signal) ?? refuse(),
    whyNotReady: () => (service() === undefined ? WAITING : service()?.whyNotReady()),
  };
}
