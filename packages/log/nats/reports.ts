/** Gets NATS servers' settings: from their monitoring ports, or else from the system account, if that is allowed. */
import { get as getHttp, type IncomingMessage } from "node:http";
import { get as getHttps } from "node:https";
import { text as readText } from "node:stream/consumers";
import type { NatsConnection, ServerInfo } from "@nats-io/transport-node";
import { within } from "../../primitives/abort.ts";
import { natsReason } from "./retry.ts";

const ANSWER_MS = 2000;
const SURVEY_MS = 500;
const SURVEY_SUBJECT = "$SYS.REQ.SERVER.PING.VARZ";

/** The part of a server's `varz` report that matters here. */
export interface Varz {
  server_id: string;
  server_name: string;
  version: string;
  /** How many other servers it has a route to. */
  remotes: number;
  cluster?: { name?: string };
  jetstream?: { config?: { sync_always?: boolean } };
}

export interface Reports {
  /** Only of the connected server and those that have a route to it. */
  servers: Varz[];
  /** How many more may report if they are asked again. */
  pending: number;
  /** A sentence for each monitoring URL that gave nothing of use. */
  faults: string[];
}

type Answer = { host: string } & ({ varz: Varz; peers: unknown[] } | { reason: string; isPending: boolean });

/** Throws while NATS is unreachable. */
export async function gatherReports(connection: NatsConnection, monitors: readonly string[]): Promise<Reports> {
  const answers = await Promise.all(monitors.map(ask));
  // A server gets a new id when it restarts. A round trip shows that `info` is not that of an earlier run.
  await within(ANSWER_MS, connection.flush());
  const { info } = connection;
  if (info === undefined) throw new Error("not connected");
  if (monitors.length === 0) return survey(connection, info);
  const servers = new Map<string, Varz>();
  const faults: string[] = [];
  let pending = 0;
  for (const answer of answers) {
    if ("reason" in answer) {
      faults.push(`The monitoring URL ${answer.host} gave no report: ${answer.reason}.`);
      pending += Number(answer.isPending);
    } else if (answer.varz.server_id === info.server_id || answer.peers.includes(info.server_id)) {
      servers.set(answer.varz.server_id, answer.varz);
    } else {
      faults.push(`The monitoring URL ${answer.host} is of a server that is not connected to the NATS in use.`);
      // It may be a member that has yet to find the others.
      pending += Number(isOfCluster(answer.varz, info));
    }
  }
  return { servers: [...servers.values()], pending, faults };
}

async function ask(monitor: string): Promise<Answer> {
  const { host } = new URL(monitor);
  try {
    const [varz, routez] = await Promise.all([page(monitor, "varz"), page(monitor, "routez")]);
    const { routes } = (routez ?? {}) as { routes?: ({ remote_id?: unknown } | null)[] };
    if (isVarz(varz) && Array.isArray(routes)) return { host, varz, peers: routes.map((route) => route?.remote_id) };
    return { host, reason: "its /varz and /routez are not a NATS server's", isPending: false };
  } catch (error) {
    return { host, reason: natsReason((error as Error).cause ?? error), isPending: true };
  }
}

/** Throws only for a failure that may pass. Returns `undefined` if the page is not JSON. */
async function page(monitor: string, name: string): Promise<unknown> {
  const url = new URL(monitor);
  url.pathname = url.pathname.replace(/\/?(varz)?$/, `/${name}`);
  // Not `fetch`, whose first call compiles an HTTP parser. That takes a quarter of the CPU time of a role's start.
  const get = url.protocol === "https:" ? getHttps : getHttp;
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    get(url, { agent: false, signal: AbortSignal.timeout(ANSWER_MS) }, resolve).on("error", reject);
  });
  const text = await readText(response);
  if (response.statusCode! >= 500) throw new Error(`it answered ${response.statusCode}`);
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

async function survey(connection: NatsConnection, info: ServerInfo): Promise<Reports> {
  const reports: unknown[] = [];
  try {
    for await (const reply of await connection.requestMany(SURVEY_SUBJECT, "", { maxWait: SURVEY_MS })) {
      reports.push(reply.json<{ data?: unknown }>().data);
    }
  } catch {
    // An ordinary account gets no answer.
  }
  const servers = reports.filter(isVarz).filter((varz) => varz.server_id === info.server_id || isOfCluster(varz, info));
  return { servers, pending: reports.length > 0 ? Infinity : 0, faults: [] };
}

function isOfCluster({ cluster }: Varz, info: ServerInfo): boolean {
  return Boolean(info.cluster) && cluster?.name === info.cluster;
}

function isVarz(report: unknown): report is Varz {
  const { server_id, server_name, version, remotes } = (report ?? {}) as Partial<Varz>;
  return [server_id, server_name, version].every((field) => typeof field === "string") && Number.isInteger(remotes);
}
