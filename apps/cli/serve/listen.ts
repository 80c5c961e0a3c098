import { readFile } from "node:fs/promises";
import { type AddressInfo, isIPv6 } from "node:net";
import { createSecureContext } from "node:tls";
import type { Logger } from "pino";
import type { Running } from "../../../packages/log/runtime/lifetime.ts";
import { isLoopback } from "../../../packages/primitives/loopback.ts";
import type { Metrics } from "../../../packages/telemetry/metrics.ts";
import type { Service } from "../../gateway/contract/service.ts";
import { buildHttpServer, type HttpOptions } from "../../gateway/http-server.ts";
import type { ListenOptions } from "../options/listen-options.ts";
import { defaultName } from "../options/role-options.ts";
import { publishAddress, withdrawAddress } from "../options/server-address.ts";
import { describeError, CommandFailure, UsageError } from "../terminal/failure.ts";
import { orAborted } from "../terminal/interrupt.ts";
import { tuneGarbageCollection } from "./gc-tuning.ts";
import { stderrLogger } from "./logger.ts";
import { withTelemetry } from "./process-telemetry.ts";

/** A client cannot connect to a wildcard address, so the announced URL has the loopback address instead. */
const DIALLED_AS: Record<string, string> = { "0.0.0.0": "127.0.0.1", "::": "::1" };

/** What stands behind the HTTP server: all roles in one process, or a cluster's gateway. */
export interface Backend extends Running {
  service: Service;
}

export interface Serving {
  options: ListenOptions & { data: string; name?: string };
  /** Absent for all roles in one process. */
  role?: "gateway";
  start(logger: Logger, metrics: Metrics): Promise<Backend>;
  /** Called once requests are served. */
  announce(url: string): void;
  stop: AbortSignal;
}

type Tls = HttpOptions["tls"];

/** Serves until `stop` aborts. Throws if the backend fails, or cannot start or listen. */
export async function serveUntilStopped(serving: Serving): Promise<void> {
  tuneGarbageCollection();
  const tls = await loadTls(serving.options);
  const logger = stderrLogger(serving.options.logLevel);
  const { data, name = defaultName(data), metricsTenants } = serving.options;
  await withTelemetry({ role: serving.role, name, metricsTenants }, logger, async (metrics) => {
    const backend = await serving.start(logger, metrics);
    try {
      await serveBackend(serving, backend, { service: backend.service, logger, metrics, tls });
    } catch (error) {
      await backend.close().catch((cause: unknown) => logger.error({ err: cause }, "could not close"));
      throw error;
    }
    await backend.close();
  });
  logger.info("stopped");
}

async function serveBackend(serving: Serving, backend: Backend, options: HttpOptions): Promise<void> {
  const { host, port, cors, data, longPollMs } = serving.options;
  const { logger, tls } = options;
  const http = await buildHttpServer({ ...options, corsOrigins: cors, timeouts: { longPollMs } });
  try {
    await http.listen({ host, port }).catch((error: unknown) => {
      throw cannotListen(error, serving.options);
    });
    const bound = http.server.address() as AddressInfo;
    const url = urlOf(DIALLED_AS[host] ?? host, bound.port, tls);
    if (!tls && !isLoopback(new URL(urlOf(bound.address, bound.port, tls)))) {
      logger.warn({ host }, "listening beyond this machine without TLS: tokens and records travel in the clear");
    }
    // A failure only warns, since a full disk must not keep the server from serving reads and trims.
    await publishAddress(data, url).catch((error: unknown) => logger.warn({ err: error }, "could not note the URL"));
    serving.announce(url);
    const fault = await orAborted(backend.failed, serving.stop);
    if (fault) throw new CommandFailure(`the server stopped: ${describeError(fault)}`);
  } finally {
    await withdrawAddress(data).catch((error: unknown) => logger.warn({ err: error }, "could not remove the URL"));
    await http.close();
  }
}

function urlOf(host: string, port: number, tls: Tls): string {
  return `${tls ? "https" : "http"}://${isIPv6(host) ? `[${host}]` : host}:${port}`;
}

function cannotListen(error: unknown, { host, port }: ListenOptions): CommandFailure {
  const { code } = error as NodeJS.ErrnoException;
  if (code === "EADDRINUSE") {
    return new CommandFailure(
      `port ${port} on ${host} is already in use. Stop what uses it, or choose another with --port.`,
    );
  }
  return new CommandFailure(`cannot listen on ${host} port ${port}: ${describeError(error)}. Check --host and --port.`);
}

async function loadTls({ tlsCert, tlsKey }: ListenOptions): Promise<Tls> {
  if (tlsCert === undefined && tlsKey === undefined) return undefined;
  if (!tlsCert || !tlsKey) throw new UsageError("TLS needs both --tls-cert and --tls-key.");
  try {
    const tls = { cert: await readFile(tlsCert), key: await readFile(tlsKey) };
    createSecureContext(tls);
    return tls;
  } catch (error) {
    throw new CommandFailure(
      `cannot use the TLS certificate ${tlsCert} with the key ${tlsKey}: ${describeError(error)}`,
    );
  }
}
