/** A client for the public HTTP API with one token. The console has no other way to reach the server. */
import { textOf } from "../../../packages/wire/bytes.ts";
import { invalid, type Problem, WeftlogError } from "../../../packages/wire/errors.ts";
import { checkText } from "../../../packages/wire/names.ts";

/** A list is a repeated parameter. An empty or undefined value is left out. */
export type QueryParams = Record<string, string | number | string[] | undefined>;

type RawReply = { isOk: boolean; body: Uint8Array };

export interface ApiListener {
  /** Called after each request, with whether a gateway answered it. */
  reached(isReached: boolean): void;
  tokenEnded(): void;
}

/** Longer than the tail's long poll. */
const TIMEOUT_MS = 15_000;

export class Unreachable extends Error {
  constructor() {
    super("the server does not answer");
  }
}

/** A template tag that encodes names into a route. It rejects `.` and `..`, which a browser would resolve. */
export function path(parts: TemplateStringsArray, ...names: string[]): string {
  for (const name of names) {
    checkText("name", name);
    if (/^\.{0,2}$/.test(name))
      throw invalid("name", "must not be empty, . or .., which a browser cannot put in a URL");
  }
  return String.raw(parts, ...names.map(encodeURIComponent));
}

export function withQuery(address: string, query: QueryParams): string {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value ?? ""].flat().map((each) => [name, `${each}`]));
  const search = new URLSearchParams(pairs.filter(([, value]) => value !== "")).toString();
  return search === "" ? address : `${address}?${search}`;
}

export class Api {
  /** Gets a "change" event after each request that may have changed something, so that views load again. */
  readonly events: EventTarget = new EventTarget();
  private readonly token: string;
  /** The server's time at which `performance.now()` was 0. */
  private originMs: number = performance.timeOrigin;
  private readonly listener: ApiListener | undefined;

  constructor(token: string, listener?: ApiListener) {
    this.token = token;
    this.listener = listener;
  }

  /** The time by the server's clock, to within a second, since the browser's may be wrong. */
  now(): number {
    return this.originMs + performance.now();
  }

  async get<Reply>(route: string, signal?: AbortSignal, query: QueryParams = {}): Promise<Reply> {
    return JSON.parse(textOf(await this.getBytes(route, signal, query))) as Reply;
  }

  getBytes(route: string, signal: AbortSignal | undefined, query: QueryParams): Promise<Uint8Array> {
    return this.request(withQuery(route, query), {}, signal);
  }

  /** Asks for a change. If no reply comes it fails with `outcome_unknown`, since the request may have arrived. */
  async send<Reply>(method: "PUT" | "POST" | "PATCH" | "DELETE", route: string, fields?: object): Promise<Reply> {
    try {
      const body = fields === undefined ? null : JSON.stringify(fields);
      return JSON.parse(textOf(await this.request(route, { method, body }))) as Reply;
    } catch (error) {
      throw error instanceof Unreachable ? new WeftlogError("outcome_unknown", "the server's reply was lost") : error;
    } finally {
      this.events.dispatchEvent(new Event("change"));
    }
  }

  private async request(route: string, init: RequestInit, signal?: AbortSignal): Promise<Uint8Array> {
    const reply = await this.exchange(route, init, signal).catch(() => undefined);
    signal?.throwIfAborted();
    this.listener?.reached(reply !== undefined);
    if (reply === undefined) throw new Unreachable();
    if (reply.isOk) return reply.body;
    const { code, detail, ...details } = JSON.parse(textOf(reply.body)) as Problem & { detail: string };
    if (code === "unauthenticated") this.listener?.tokenEnded();
    throw new WeftlogError(code, detail, details);
  }

  private async exchange(route: string, init: RequestInit, signal?: AbortSignal): Promise<RawReply | undefined> {
    const timeout = AbortSignal.timeout(TIMEOUT_MS);
    const response = await fetch(`v1/${route}`, {
      ...init,
      headers: { Authorization: `Bearer ${this.token}` },
      cache: "no-store",
      signal: signal === undefined ? timeout : AbortSignal.any([signal, timeout]),
    });
    // A reply that is not JSON is the error page of a proxy that cannot reach the gateway.
    if (!response.headers.get("Content-Type")?.includes("json")) return undefined;
    // The header is rounded down to a second.
    const serverMs = Date.parse(response.headers.get("Date") ?? "") + 500;
    if (Math.abs(serverMs - this.now()) > 1000) this.originMs = serverMs - performance.now();
    return { isOk: response.ok, body: new Uint8Array(await response.arrayBuffer()) };
  }
}
