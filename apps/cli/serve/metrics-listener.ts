import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import type { Metrics } from "../../../packages/telemetry/metrics.ts";
import { PROMETHEUS_TYPE, prometheusText } from "../../../packages/telemetry/prometheus-text.ts";
import { hashToken, matchesHash } from "../../gateway/auth/tokens.ts";
import { describeError, CommandFailure, UsageError } from "../terminal/failure.ts";

export interface MetricsListener {
  url: string;
  close(): void;
}

/** Serves `/metrics` for a role that has no other HTTP. */
export async function listenForScrapes(metrics: Metrics, host: string, port: number): Promise<MetricsListener> {
  const token = process.env.WEFTLOG_ADMIN_TOKEN;
  if (!token) throw new UsageError("--metrics-port needs WEFTLOG_ADMIN_TOKEN, which scrapers must send.");
  const hash = hashToken(token);
  const server = createServer((request, response) => answer(metrics, hash, request, response));
  await once(server.listen(port, host), "listening").catch((error: unknown) => {
    const advice = "Check --metrics-host and --metrics-port.";
    throw new CommandFailure(`cannot serve metrics on ${host} port ${port}: ${describeError(error)}. ${advice}`);
  });
  const { address, family, port: bound } = server.address() as AddressInfo;
  return {
    url: `http://${family === "IPv6" ? `[${address}]` : address}:${bound}/metrics`,
    close: () => server.close().closeAllConnections(),
  };
}

function answer(metrics: Metrics, adminHash: string, request: IncomingMessage, response: ServerResponse): void {
  const send = (status: number, text: string): void =>
    void response.writeHead(status, { "Content-Type": PROMETHEUS_TYPE }).end(text);
  if (request.method !== "GET" || request.url !== "/metrics") return send(404, "only GET /metrics is served here\n");
  const token = /^Bearer +(\S+)$/i.exec(request.headers.authorization ?? "")?.[1];
  if (token === undefined || !matchesHash(token, adminHash)) {
    response.setHeader("WWW-Authenticate", "Bearer");
    return send(401, "send the admin token, as Authorization: Bearer TOKEN\n");
  }
  try {
    send(200, prometheusText(metrics.collect()));
  } catch (error) {
    send(500, `${describeError(error)}\n`);
  }
}
