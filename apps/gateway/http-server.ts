import { createServer, type RequestListener, type Server, type ServerOptions } from "node:http";
import { createServer as createTlsServer } from "node:https";
import type { Socket } from "node:net";
import cors from "@fastify/cors";
import { fastify, type FastifyInstance, type FastifyReply, type FastifyRequest } from "fastify";
import type { Logger } from "pino";
import { within } from "../../packages/primitives/abort.ts";
import type { Metrics } from "../../packages/telemetry/metrics.ts";
import { invalid, problemOf, WeftlogError } from "../../packages/wire/errors.ts";
import { MAX_HIDDEN_NAME_BYTES } from "../../packages/wire/limits.ts";
import { SOCKET_PATH } from "../../packages/wire/socket.ts";
import type { Service } from "./contract/service.ts";
import { isStreamUrl, sendStreamProblem } from "./durable-streams/conventions.ts";
import type { StreamTimes } from "./durable-streams/handlers.ts";
import { addStreamRoutes } from "./durable-streams/routes.ts";
import { Scheduler } from "./fairness/event-loop-scheduler.ts";
import { MemoryBudgets } from "./fairness/request-cost.ts";
import { admitRequests } from "./http/admission.ts";
import { ConnectionLimit, defaultMaxConnections } from "./http/connection-limit.ts";
import type { HttpContext } from "./http/context.ts";
import { LibraryClients } from "./http/library-clients.ts";
import { JSON_REPLY_TYPE, JSON_TYPE } from "./http/media-types.ts";
import { OpenRequests } from "./http/open-requests.ts";
import { fromFastify, MAX_HEAD_BYTES, POSITION_HEADER, refuseConnection, sendProblem } from "./http/problem.ts";
import { addAuxRoute } from "./http/routes/auxiliary.ts";
import { addCallRoutes } from "./http/routes/calls.ts";
import { addConsoleRoutes } from "./http/routes/console.ts";
import { addLibraryRoutes } from "./http/routes/libraries.ts";
import { addMetricsRoute } from "./http/routes/metrics.ts";
import { addQueueRoutes } from "./http/routes/queues.ts";
import { addRecordRoutes } from "./http/routes/records.ts";
import { addServiceRoutes } from "./http/routes/services.ts";
import { WarmHandles, type WarmLimits } from "./http/warm-handles.ts";
import { describeApi } from "./openapi/describe.ts";
import { ServiceMetrics, type ServiceMetricsTimes } from "./services/metrics.ts";
import { SocketServer, UpgradeOnlyToSocket } from "./socket/socket-server.ts";

export interface Timeouts extends StreamTimes, ServiceMetricsTimes {
  /** For a TLS handshake, and for a request's line and headers to arrive. */
  headMs: number;
  /** For a whole request to arrive. Its reply may take any time. */
  requestMs: number;
  /** For a WebSocket's peer to show any sign of life. */
  silenceMs: number;
  /** For a client to read any more of its reply. */
  writeMs: number;
  /** For the requests in flight to be answered, once the server closes. */
  graceMs: number;
}

export interface HttpOptions {
  service: Service;
  metrics?: Metrics | undefined;
  logger: Logger;
  tls?: { cert: string | Buffer; key: string | Buffer } | undefined;
  /** The origins whose pages may call the API, or "*" for all. */
  corsOrigins?: string[] | undefined;
  /** By default as many as the limit on open files and the heap allow. */
  maxConnections?: number | undefined;
  timeouts?: Partial<Timeouts> | undefined;
  warmLimits?: Partial<WarmLimits> | undefined;
}

const TIMEOUTS: Timeouts = {
  headMs: 20_000,
  requestMs: 120_000,
  silenceMs: 60_000,
  writeMs: 30_000,
  graceMs: 10_000,
  longPollMs: 20_000,
  serviceCacheMs: 5000,
  serviceWaitMs: 1000,
};
/** Longer than the minute for which common load balancers keep an idle connection. */
const KEEP_ALIVE_MS = 72_000;
const TOO_MANY_CONNECTIONS = "closing connections, since there are too many; raise `ulimit -n` or add a gateway";

/** Builds the server, which is not yet listening. Its `close()` ends streams and polls, and lets appends answer. */
export async function buildHttpServer(options: HttpOptions): Promise<FastifyInstance> {
  const { service, logger, corsOrigins = [], maxConnections = defaultMaxConnections() } = options;
  const timeouts = { ...TIMEOUTS, ...options.timeouts };
  const openRequests = new OpenRequests();
  const schedulerUntilStarted = new Scheduler();
  const libraryClients: LibraryClients = new LibraryClients(
    // Loaded on first use, so that a server starts without the SDK and RxJS.
    async (...args) => (await import("./socket/local-client.ts")).localClient(...args),
    (error) => context.report(error),
  );
  const context: HttpContext = {
    service,
    openRequests,
    memory: new MemoryBudgets(),
    connections: new ConnectionLimit(maxConnections, () => logger.warn({ maxConnections }, TOO_MANY_CONNECTIONS)),
    libraryClients,
    warmHandles: new WarmHandles(service, libraryClients, options.warmLimits),
    scheduler: () => service.scheduler ?? schedulerUntilStarted,
    report: (error) => {
      const problem = problemOf(error);
      if (problem.code === "internal" || problem.code === "corrupt") logger.error({ err: error }, "a request failed");
      return problem;
    },
  };
  const description = "What requests hold of each budget for memory.";
  options.metrics?.observe("gauge", { name: "weftlog.held", unit: "By", description }, (report) => {
    for (const [budget, bytes] of context.memory.held()) report(bytes, { budget });
  });
  const warm = {
    name: "weftlog.library.held",
    unit: "By",
    description: "What is kept of queues between requests.",
  } as const;
  options.metrics?.observe("gauge", warm, (report) => report(context.warmHandles.heldBytes, {}));
  const serviceMetrics = options.metrics && new ServiceMetrics(service, logger, timeouts, options.metrics.maxTenants);
  options.metrics?.addSource(() => serviceMetrics!.gather());
  const sockets = new SocketServer(context, timeouts.silenceMs);
  const sendError = (error: unknown, { url }: FastifyRequest, reply: FastifyReply): void =>
    (isStreamUrl(url) ? sendStreamProblem : sendProblem)(reply, context.report(fromFastify(error)));

  // Fastify gets no logger: its lines quote URLs, which may hold a token.
  const app = fastify({
    serverFactory: (handler) =>
      nodeServer(options.tls, timeouts, (request, response) => {
        if (openRequests.begin(response)) handler(request, response);
      }),
    routerOptions: { maxParamLength: 3 * MAX_HIDDEN_NAME_BYTES, querystringParser: () => ({}) },
    frameworkErrors: sendError,
    // No route gives Fastify a schema. Without these stand-ins it would still load its compilers at each start.
    schemaController: { compilersFactory: { buildValidator: () => noSchemas, buildSerializer: () => noSchemas } },
    clientErrorHandler: refuseConnection,
    exposeHeadRoutes: false,
    return503OnClosing: false,
    forceCloseConnections: true,
    pluginTimeout: 0,
  });
  app.server.on("upgrade", (request, socket, head) => sockets.upgrade(request, socket, head));
  app.server.on("connection", (socket: Socket) => context.connections.accept(socket));
  // Node reports any quiet socket as timed out. One that waits for the server, as in a long poll, must stay open.
  app.server.setTimeout(timeouts.writeMs, (socket: Socket) => openRequests.isServing(socket) || socket.destroy());
  // Routes read their own bodies, once they have checked the token.
  app.removeAllContentTypeParsers();
  // The wildcard would cover JSON too, but Fastify finds the parser of a named type much faster.
  for (const type of [JSON_TYPE, "*"]) app.addContentTypeParser(type, (_request, _body, done) => done(null));
  app.setErrorHandler(sendError);
  app.setNotFoundHandler(({ method }) => {
    throw new WeftlogError("not_found", `no ${method} route has this path; /openapi.json lists them all`);
  });

  if (corsOrigins.length > 0) await allowOrigins(app, corsOrigins);
  if (logger.isLevelEnabled("debug")) logRequests(app, logger);
  admitRequests(app, context);
  app.addHook("preClose", async () => {
    serviceMetrics?.stop();
    const requestsEnded = openRequests.stop().then(() => context.warmHandles.close());
    if (!(await within(timeouts.graceMs, Promise.all([requestsEnded, sockets.drain()])))) {
      logger.warn({ graceMs: timeouts.graceMs }, "cutting off requests that are still unanswered");
    }
    sockets.cut();
  });

  addOpenRoutes(app, service);
  addConsoleRoutes(app);
  addMetricsRoute(app, options.metrics);
  addCallRoutes(app, context);
  addRecordRoutes(app, context);
  addAuxRoute(app, context);
  addLibraryRoutes(app, context);
  addQueueRoutes(app, context);
  addServiceRoutes(app, context);
  addStreamRoutes(app, context, timeouts);
  return app;
}

function nodeServer(tls: HttpOptions["tls"], timeouts: Timeouts, handler: RequestListener): Server {
  const settings: ServerOptions = {
    IncomingMessage: UpgradeOnlyToSocket,
    maxHeaderSize: MAX_HEAD_BYTES,
    headersTimeout: timeouts.headMs,
    requestTimeout: timeouts.requestMs,
    connectionsCheckingInterval: Math.ceil(timeouts.headMs / 4),
    keepAliveTimeout: KEEP_ALIVE_MS,
    keepAlive: true,
    keepAliveInitialDelay: timeouts.silenceMs,
    requireHostHeader: false,
  };
  const server = tls
    ? createTlsServer({ ...settings, ...tls, handshakeTimeout: timeouts.headMs }, handler)
    : createServer(settings, handler);
  // By default Node sends `100 Continue` at once, before the token and the body's length have been checked.
  return server.on("checkContinue", handler).on("checkExpectation", handler);
}

function addOpenRoutes(app: FastifyInstance, service: Service): void {
  const open = { exposeHeadRoute: true, config: { isOpen: true } };
  const description = Buffer.from(JSON.stringify(describeApi()));
  app.get("/openapi.json", open, (_request, reply) => reply.type(JSON_REPLY_TYPE).send(description));
  app.get("/healthz", open, () => ({ status: "ok" }));
  app.get("/readyz", open, () => {
    const reason = service.whyNotReady();
    if (reason !== undefined) throw new WeftlogError("unavailable", reason);
    return { status: "ready" };
  });
  app.get(SOCKET_PATH, open, () => {
    throw invalid("Upgrade", "must be websocket on this path; a proxy on the way may have dropped the header");
  });
}

async function allowOrigins(app: FastifyInstance, origins: string[]): Promise<void> {
  await app.register(cors, {
    origin: origins.includes("*") ? "*" : origins,
    methods: ["GET", "HEAD", "PUT", "POST", "PATCH", "DELETE"],
    allowedHeaders: [
      "Authorization",
      "Content-Type",
      "Content-Encoding",
      "Idempotency-Key",
      "Last-Event-ID",
      "traceparent",
      "tracestate",
      "baggage",
    ],
    exposedHeaders: [POSITION_HEADER, "Retry-After"],
    maxAge: 600,
    strictPreflight: false,
  });
}

/** Logs the route's pattern and not the URL, which may hold a token. */
function logRequests(app: FastifyInstance, logger: Logger): void {
  app.addHook("onResponse", ({ method, routeOptions }, { statusCode, elapsedTime }, done) => {
    logger.debug({ method, route: routeOptions.url, status: statusCode, elapsedMs: elapsedTime }, "request");
    done();
  });
}

function noSchemas(): never {
  throw new Error("routes check their own input, and give Fastify no schema");
}
