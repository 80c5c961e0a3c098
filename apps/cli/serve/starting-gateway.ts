import type { Logger } from "pino";
import type { RoleOptions } from "../../../packages/log/runtime/cluster-process.ts";
import type { Metrics } from "../../../packages/telemetry/metrics.ts";
import { delegateTo } from "../../gateway/contract/delegate.ts";
import type { Service } from "../../gateway/contract/service.ts";
import { type GatewayOptions, startGateway } from "../../gateway/server.ts";
import type { RoleFlags } from "../options/role-options.ts";
import type { Backend } from "./listen.ts";
import { roleOptions } from "./run-role.ts";

/** Resolves once the data directory is locked, so that the gateway can listen and report that it waits for NATS. */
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
    service: delegateTo(() => service, "the gateway is waiting for NATS"),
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
