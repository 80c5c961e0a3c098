/** A client for the public HTTP API with one token. The console has no other way to reach the server. */
import { textOf } from "../../../packages/wire/bytes.ts";
import { type ErrorCode, invalid, WeftlogError } from "../../../packages/wire/errors.ts";
import { checkText } from "../../../packages/wire/names.ts";

export type QueryParams = Record<string, string | number | undefined>;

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
    if (/^\.{0,2}$/.test(name)) throw invalid("name", "must not be empty, . or ..");
  }
  return String.raw(parts, ...names.map(encodeURIComponent));
}

export class Api {
  private readonly token: string;
  private readonly listener: ApiListener | undefined;

  constructor(token: string, listener?: ApiListener) {
    this.token = token;
    this.listener = listener;
  }

  async get<Reply>(route: string, signal?: AbortSignal, query: QueryParams = {}): Promise<Reply> {
    return JSON.parse(textOf(await this.getBytes(route, signal, query))) as Reply;
  }

  getBytes(route: string, signal: AbortSignal | undefined, query: QueryParams): Promise<Uint8Array> {
    const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
    const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
    return this.request(search === "" ? route : `${route}?${search}`, {}, signal);
  }

  async send<Reply>(method: "PUT" | "POST", route: string, fields: object): Promise<Reply> {
    return JSON.parse(textOf(await this.request(route, { method, body: JSON.stringify(fields) }))) as Reply;
  }

  private async request(route: string, init: RequestInit, signal?: AbortSignal): Promise<Uint8Array> {
    const reply = await this.exchange(route, init, signal).catch(() => undefined);
    signal?.throwIfAborted();
    this.listener?.reached(reply !== undefined);
    if (reply === undefined) throw new Unreachable();
    if (reply.isOk) return reply.body;
    const { code, detail } = JSON.parse(textOf(reply.body)) as { code: ErrorCode; detail: string };
    if (code === "unauthenticated") this.listener?.tokenEnded();
    throw new WeftlogError(code, detail);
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
    return { isOk: response.ok, body: new Uint8Array(await response.arrayBuffer()) };
  }
}
