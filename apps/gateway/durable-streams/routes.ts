/** The Durable Streams protocol, at `/v1/tenants/{tenant}/streams/{path…}`. */
import type { FastifyInstance } from "fastify";
import { callerOf, type Context } from "../http/caller.ts";
import { POSITION_HEADER } from "../http/problem.ts";
import type { Handlers, StreamTimes } from "./handlers.ts";
import { checkSupported } from "./requests.ts";

const URL_PATTERN = "/v1/tenants/:tenant/streams/*";
const METHODS = ["GET", "HEAD", "PUT", "POST", "DELETE"] as const;
const OWN_HEADERS = "Stream-Seq, Stream-TTL, Stream-Expires-At, Stream-Closed, Producer-Epoch, Producer-Seq";

/** Any page may call, since a token is the only credential. */
const REPLY_HEADERS = {
  "Access-Control-Allow-Origin": "*",
  "Access-Control-Expose-Headers":
    `${OWN_HEADERS}, Stream-Next-Offset, Stream-Cursor, Stream-Up-To-Date, Stream-SSE-Data-Encoding, ` +
    `Producer-Expected-Seq, Producer-Received-Seq, ETag, Location, Retry-After, ${POSITION_HEADER}`,
  "Cache-Control": "no-store",
  // A writer chooses the content type, and the console shares this origin.
  "Content-Security-Policy": "sandbox; default-src 'none'",
  "Cross-Origin-Resource-Policy": "cross-origin",
  Vary: "Authorization",
  "X-Content-Type-Options": "nosniff",
};

const PREFLIGHT_HEADERS = {
  "Access-Control-Allow-Origin": "*",
  "Access-Control-Allow-Methods": METHODS.join(", "),
  // The star does not cover a token.
  "Access-Control-Allow-Headers": "Authorization, *",
  "Access-Control-Max-Age": "600",
};

export function addStreamRoutes(app: FastifyInstance, context: Context, times: StreamTimes): void {
  // Loaded on first use, so that a server starts without the SDK and RxJS.
  let handlers: Promise<Handlers> | undefined;
  const start = async (): Promise<Handlers> => (await import("./handlers.ts")).Handlers.start(context, times);
  app.addHook("onClose", async () => (await handlers)?.close());

  // The server's `--cors` does not apply here.
  const config = { cors: false } as const;
  app.options(URL_PATTERN, { config }, (_request, reply) => reply.code(204).headers(PREFLIGHT_HEADERS).send());
  for (const method of METHODS) {
    app.route<{ Params: { tenant: string; "*": string } }>({
      method,
      url: URL_PATTERN,
      config,
      // Before Fastify looks at the content type, so that a page can read that refusal too.
      onRequest: (_request, reply, done) => {
        reply.headers(REPLY_HEADERS);
        done();
      },
      async handler(request, reply) {
        const { tenant, "*": path } = request.params;
        const caller = await callerOf(context.service, request.raw);
        checkSupported(path, request.headers);
        await (await (handlers ??= start()))[method]({ ...caller, tenant, path, reply });
        return reply.sent ? reply : reply.send();
      },
    });
  }
}
