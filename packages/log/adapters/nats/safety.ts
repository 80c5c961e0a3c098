/** Whether the NATS servers can keep a metalog durable, as far as a client can see. */
import type { NatsConnection } from "@nats-io/transport-node";
import { type NatsOptions, refuseUnsafe } from "./options.ts";
import { reasonOf } from "./patience.ts";
import { isSupportedVersion, OLDEST_VERSION } from "./version.ts";

const MONITOR_MS = 2000;
const SURVEY_MS = 500;
const SURVEY_SUBJECT = "$SYS.REQ.SERVER.PING.VARZ";

/** The part of a server's `varz` report that matters here. */
interface Varz {
  server_name: string;
  version: string;
  jetstream?: { config?: { sync_always?: boolean } };
}

export function checkVersion(server: Pick<Varz, "server_name" | "version"> | undefined, options: NatsOptions): void {
  if (server === undefined || isSupportedVersion(server.version)) return;
  const problem = `NATS server ${server.server_name} is version ${server.version}, too old to keep a durable metalog.`;
  refuseUnsafe(options, `${problem} Upgrade it to ${OLDEST_VERSION} or later.`);
}

/** A server's settings show on its monitoring port, and to an account that imports the system account's survey. */
export async function checkServers(connection: NatsConnection, options: NatsOptions): Promise<void> {
  checkVersion(connection.info, options);
  const asked = await Promise.all([survey(connection), ...(options.monitors ?? []).map((url) => ask(url, options))]);
  const servers = new Map(asked.flat().map((varz) => [varz.server_name, varz]));
  const storing = [...servers.values()].filter(({ jetstream }) => jetstream?.config !== undefined);
  for (const server of storing) {
    checkVersion(server, options);
    if (server.jetstream?.config?.sync_always === true) continue;
    const problem = `NATS server ${server.server_name} does not fsync every write, so a power cut can undo the metalog.`;
    refuseUnsafe(options, `${problem} Give it "jetstream { sync_interval: always }".`);
  }
  if (storing.length === 0 || servers.size < (connection.info?.connect_urls?.length ?? 1)) {
    const advice = 'each needs "jetstream { sync_interval: always }"; name their monitoring URLs to have it checked';
    options.logger.warn({ seen: storing.length, advice }, "cannot see whether every NATS server always fsyncs");
  }
}

async function ask(monitor: string, { logger }: NatsOptions): Promise<Varz[]> {
  const url = new URL(monitor);
  url.pathname = url.pathname.replace(/\/?(varz)?$/, "/varz");
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(MONITOR_MS), redirect: "error" });
    const report: unknown = response.ok ? await response.json() : await response.body?.cancel();
    if (isVarz(report)) return [report];
    throw new Error(`its answer (${response.status}) is not a NATS server's report`);
  } catch (error) {
    // One server being down must not keep a process from starting.
    const reason = reasonOf((error as Error).cause ?? error);
    logger.warn({ monitor: url.host, reason }, "a NATS monitoring URL gave no report");
    return [];
  }
}

async function survey(connection: NatsConnection): Promise<Varz[]> {
  const reports: unknown[] = [];
  try {
    for await (const reply of await connection.requestMany(SURVEY_SUBJECT, "", { maxWait: SURVEY_MS })) {
      reports.push(reply.json<{ data?: unknown }>().data);
    }
  } catch {
    // An ordinary account gets no answer, and the caller warns of what stays unseen.
  }
  return reports.filter(isVarz);
}

function isVarz(report: unknown): report is Varz {
  const { server_name, version } = (report ?? {}) as Partial<Varz>;
  return typeof server_name === "string" && typeof version === "string";
}
