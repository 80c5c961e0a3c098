import type { Logger } from "pino";
import type { Network, RoleOptions } from "../../../packages/log/runtime/cluster-process.ts";
import type { Running } from "../../../packages/log/runtime/lifetime.ts";
import { timingFor } from "../../../packages/log/timing.ts";
import type { Metrics } from "../../../packages/telemetry/metrics.ts";
import { bytesOfMb } from "../options/arguments.ts";
import type { ScrapeFlags } from "../options/metrics-options.ts";
import { allowsUnsafeNats, defaultName, type RoleFlags } from "../options/role-options.ts";
import { describeError, CommandFailure } from "../terminal/failure.ts";
import { orAborted } from "../terminal/interrupt.ts";
import { printable } from "../terminal/printable.ts";
import { tuneGarbageCollection } from "./gc-tuning.ts";
import { stderrLogger } from "./logger.ts";
import { listenForScrapes } from "./metrics-listener.ts";
import { withTelemetry } from "./process-telemetry.ts";

/** Runs a role that serves no HTTP, until `stop` aborts. Throws if the role fails, or cannot start. */
export function runRole(
  role: "storage" | "orderer",
  flags: RoleFlags & ScrapeFlags,
  stop: AbortSignal,
  start: (options: RoleOptions) => Promise<Running>,
): Promise<void> {
  tuneGarbageCollection();
  const logger = stderrLogger(flags.logLevel);
  const { name = defaultName(flags.data), metricsHost, metricsPort } = flags;
  return withTelemetry({ role, name }, logger, async (metrics) => {
    const listener = metricsPort === undefined ? undefined : await listenForScrapes(metrics, metricsHost, metricsPort);
    const running = runUntil(stop, start, roleOptions(flags, logger, metrics, stop), listener?.url);
    await running.finally(() => listener?.close());
  });
}

async function runUntil(
  stop: AbortSignal,
  start: (options: RoleOptions) => Promise<Running>,
  options: RoleOptions,
  metricsUrl: string | undefined,
): Promise<void> {
  const { logger } = options;
  const running = await start(options).catch((error: unknown) => {
    if (!stop.aborted) throw error;
  });
  if (running) {
    logger.info({ server: options.name }, "started");
    const scraped = metricsUrl === undefined ? "" : `, with metrics at ${metricsUrl}`;
    process.stdout.write(`Weftlog is running as ${printable(options.name)}${scraped}\n`);
    const fault = await orAborted(running.failed, stop);
    if (fault) {
      await running.close().catch((cause: unknown) => logger.error({ err: cause }, "could not close"));
      throw new CommandFailure(`the server stopped: ${describeError(fault)}`);
    }
    await running.close();
  }
  logger.info({}, "stopped");
}

/** Turns flags into a role's options. `signal` aborts the wait for NATS. */
export function roleOptions(flags: RoleFlags, logger: Logger, metrics: Metrics, signal: AbortSignal): RoleOptions {
  const allowUnsafe = allowsUnsafeNats(flags);
  const connect = async (fail: (error: Error) => void): Promise<Network> => {
    const { connectNats } = await import("../../../packages/log/nats/network.ts");
    const tls = {
      ca: flags.natsTlsCa || undefined,
      cert: flags.natsTlsCert || undefined,
      key: flags.natsTlsKey || undefined,
    };
    return connectNats({
      servers: flags.nats,
      prefix: flags.natsPrefix,
      creds: flags.natsCreds || undefined,
      user: flags.natsUser || undefined,
      password: flags.natsPassword || undefined,
      token: flags.natsToken || undefined,
      tls: (tls.ca ?? tls.cert) || flags.nats.some((url) => url.startsWith("tls:")) ? tls : undefined,
      monitors: flags.natsMonitor,
      replicas: flags.natsReplicas,
      allowUnsafe,
      logger,
      signal,
      fail,
    });
  };
  const { data, name = defaultName(data) } = flags;
  const timing = timingFor(flags.detectMs, flags.absenceMs);
  return { data, name, logger, metrics, minFreeBytes: bytesOfMb(flags.minFreeMb), timing, connect };
}
