import type { FastifyInstance } from "fastify";
import type { Metrics } from "../../../../packages/telemetry/metrics.ts";
import { PROMETHEUS_TYPE, prometheusText } from "../../../../packages/telemetry/prometheus-text.ts";
import { NO_FIELDS } from "../../contract/schemas.ts";
import { typedQuery } from "../query.ts";

export function addMetricsRoute(app: FastifyInstance, metrics: Metrics | undefined): void {
  app.get("/metrics", { exposeHeadRoute: true }, async (request, reply) => {
    const { rights, query } = request.admitted;
    rights.requireAdmin("see the metrics");
    typedQuery(query, NO_FIELDS);
    reply.type(PROMETHEUS_TYPE);
    return prometheusText((await metrics?.gather()) ?? []);
  });
}
