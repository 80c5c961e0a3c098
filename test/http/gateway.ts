import { once } from "node:events";
import { type AddressInfo, connect } from "node:net";
import { pino } from "pino";
import { expect } from "vitest";
import { type SingleProcessOptions, startSingleProcess } from "../../apps/embedded/single-process.ts";
import type { Service } from "../../apps/gateway/contract/service.ts";
import { buildHttpServer, type HttpOptions } from "../../apps/gateway/http-server.ts";
import { andThen } from "../../packages/primitives/maybe-promise.ts";
import { Metrics } from "../../packages/telemetry/metrics.ts";
import { ERROR_STATUS, type ErrorCode } from "../../packages/wire/errors.ts";
import { defer } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { until } from "../../testbed/until.ts";

export interface Ask {
  /** The admin's unless given; `null` for none. */
  token?: string | null;
  /** Text and bytes go as they are, anything else as JSON. */
  body?: unknown;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

export type Gateway = Awaited<ReturnType<typeof startGateway>>;
export type Reply = Awaited<ReturnType<Gateway["ask"]>>;

/**
 * The real service behind the real server, with a tap between them that counts reads and can hold appends back. Appends
 * in a lane pass the tap by, so there are none unless asked for.
 */
export async function startGateway(
  { jwt, auditRetentionMs, ...options }: Partial<HttpOptions & SingleProcessOptions> = {},
  lanes?: "with lanes",
) {
  const logLines: string[] = [];
  const logger = pino({ level: "trace" }, { write: (line) => void logLines.push(line) });
  const backend = await startSingleProcess({ data: scratchDir(), logger, jwt, auditRetentionMs });
  defer(() => backend.close());
  const real = backend.service;
  const tap = {
    reads: 0,
    readBytes: 0,
    reading: 0,
    waiting: 0,
    appends: 0,
    beforeAppend: (): Promise<void> | undefined => undefined,
  };
  const service: Service = {
    ownToken: real.ownToken,
    authenticate: (token) => real.authenticate(token),
    scheduler: real.scheduler,
    call: (token, request, options) => real.call(token, request, options),
    hasServices: () => real.hasServices(),
    whyNotReady: () => real.whyNotReady(),
    claim: (token, claim, signal) => real.claim(token, claim, signal),
    lane: lanes && ((token, tenant) => real.lane!(token, tenant)),
    async append(token, request, holdUntil) {
      tap.appends++;
      const held = tap.beforeAppend();
      if (held !== undefined) await held;
      return real.append(token, request, holdUntil);
    },
    read(token, request, signal) {
      const kind = request.waitMs ? "waiting" : "reading";
      tap.reads++;
      tap[kind]++;
      const reading = real.read(token, request, signal);
      if (!(reading instanceof Promise)) tap[kind]--;
      return andThen(reading instanceof Promise ? reading.finally(() => tap[kind]--) : reading, (page) => {
        tap.readBytes += page.records.length;
        return page;
      });
    },
  };
  const metrics = new Metrics();
  defer(() => metrics.close());
  /** What requests hold of each budget. */
  const held = () => {
    const { series } = metrics.collect().find(({ name }) => name === "weftlog.held")!;
    return Object.fromEntries(series.map(({ labels, value }) => [labels.budget, value]));
  };
  const app = await buildHttpServer({ service, logger, metrics, ...options });
  defer(() => app.close());
  const url = await app.listen({ host: "127.0.0.1", port: 0 });
  const { port } = app.server.address() as AddressInfo;
  const admin = backend.adminToken;

  function send(method: string, path: string, { token = admin, body, headers, signal }: Ask = {}) {
    const isRaw = body === undefined || typeof body === "string" || body instanceof Uint8Array;
    return fetch(url + path, {
      method,
      signal,
      body: isRaw ? body : JSON.stringify(body),
      headers: {
        ...(token !== null && { authorization: `Bearer ${token}` }),
        ...(body !== undefined && { "content-type": "application/json" }),
        ...headers,
      },
    });
  }

  async function ask(method: string, path: string, request?: Ask) {
    const response = await send(method, path, request);
    const text = await response.text();
    return { status: response.status, headers: response.headers, text, body: text === "" ? text : JSON.parse(text) };
  }

  /** The body of a reply that must be a success. */
  async function must(method: string, path: string, body?: unknown) {
    const reply = await ask(method, path, { body });
    expect(reply.status, `${reply.text}\n${logLines.slice(-20).join("")}`).toBeLessThan(300);
    return reply.body;
  }

  let tenants = 0;

  /** A new tenant with a book named `orders`. */
  async function tenant() {
    const name = `tenant-${++tenants}`;
    const path = `/v1/tenants/${name}`;
    const book = `${path}/books/orders`;
    await must("PUT", path);
    await must("PUT", book);
    return {
      name,
      path,
      book,
      records: `${book}/records`,
      token: (settings?: object): Promise<{ id: string; token: string }> => must("POST", `${path}/tokens`, settings),
      append: (...records: object[]) => must("POST", `${book}/records`, { records }),
      data: async (query = "") =>
        (await must("GET", `${book}/records?${query}`)).records.map((record: { data: unknown }) => record.data),
    };
  }

  /** Sends text that `fetch` would not, and collects what comes back. */
  async function raw(text: string) {
    const socket = connect(port, "127.0.0.1");
    defer(() => socket.destroy());
    let received = "";
    socket.on("data", (chunk) => (received += chunk.toString())).on("error", () => {});
    await once(socket, "connect");
    socket.write(text);
    return {
      socket,
      got: (pattern: RegExp) => until(`${pattern}`, () => pattern.test(received) && received) as Promise<string>,
    };
  }

  const head = (line: string, ...headers: string[]) =>
    [`${line} HTTP/1.1`, "Host: localhost", `Authorization: Bearer ${admin}`, ...headers, "", ""].join("\r\n");

  /** Resolves once the server has begun no read over many round trips. */
  async function readsStop() {
    for (let seen = -1; seen !== tap.reads || tap.reading > 0;) {
      seen = tap.reads;
      for (let trip = 0; trip < 20; trip++) await must("GET", "/healthz");
    }
  }

  return {
    app,
    service,
    metrics,
    url,
    port,
    admin,
    tap,
    held,
    logLines,
    send,
    ask,
    must,
    tenant,
    raw,
    head,
    readsStop,
  };
}

export function expectProblem(reply: Reply, code: ErrorCode, members: object = {}) {
  expect(reply.body).toMatchObject({ code, status: ERROR_STATUS[code], detail: expect.any(String), ...members });
  expect(reply.status).toBe(ERROR_STATUS[code]);
  expect(reply.headers.get("content-type")).toBe("application/problem+json");
}

/** Reads a stream of server-sent events, one event or comment at a time, until it ends. */
export function eventsOf(response: Response) {
  expect(response.headers.get("content-type")).toBe("text/event-stream");
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  const leave = () => reader.cancel().catch(() => {});
  defer(leave);
  let text = "";

  async function next(): Promise<Record<string, string> | undefined> {
    while (!text.includes("\n\n")) {
      const { value } = await reader.read();
      if (value === undefined) return undefined;
      text += value;
    }
    const end = text.indexOf("\n\n");
    const lines = text.slice(0, end).split(/[\r\n]/);
    text = text.slice(end + 2);
    return Object.fromEntries(lines.map((line) => /^(\w*): ?(.*)$/s.exec(line)!.slice(1)));
  }

  async function nextWithData() {
    for (;;) {
      const event = await next();
      if (event === undefined || event.data !== undefined) return event;
    }
  }

  return { next, nextWithData, leave };
}

export const EVENTS = { accept: "text/event-stream" };
export const MIB = 1024 * 1024;

/** Appends about `mebibytes` of records, 16 to a MiB. */
export async function fill(tenant: { append(...records: object[]): Promise<unknown> }, mebibytes: number) {
  const records = Array.from({ length: 64 }, () => ({ data: "x".repeat(MIB / 16) }));
  for (let done = 0; done < mebibytes; done += 4) await tenant.append(...records);
}
