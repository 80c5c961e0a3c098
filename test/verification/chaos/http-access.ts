import { setTimeout as sleep } from "node:timers/promises";
import { type ErrorCode, WeftlogError } from "../../../packages/sdk/index.ts";
import { isRetryable } from "../../../packages/sdk/internal/retry.ts";
import type { Stream, WrittenRecord } from "../checkers/history.ts";
import { type Access, type AppendOptions, toNewRecord, toSeen } from "./access.ts";

/** Shorter than the longest freeze, so that a retry can race the first try. */
const TIMEOUT_MS = 2000;
const RETRY_MS = 20_000;
const PAUSE_MS = 250;

interface PageBody {
  records: { seq: number; data: string }[];
  cursor: number;
  position: number;
  more: boolean;
}

/** A client with a tenant's token and nothing but `fetch`. After a failure it turns to the next gateway. */
export class HttpAccess implements Access {
  readonly name = "http";
  readonly isOrdered = false;
  private readonly urls: string[];
  private readonly authorization: string;
  private gateway = 0;

  constructor(urls: string[], tenant: string, token: string) {
    this.urls = urls.map((url) => `${url}/v1/tenants/${tenant}`);
    this.authorization = `Bearer ${token}`;
  }

  /** Repeats the request under its key. A refusal that follows a try with no answer says nothing of that try. */
  async append(records: WrittenRecord[], { unless, idempotencyKey }: AppendOptions) {
    const body = JSON.stringify({ records: records.map(toNewRecord), unless });
    const init = { method: "POST", body, headers: { "idempotency-key": idempotencyKey! } };
    let isInDoubt = false;
    for (const deadlineMs = performance.now() + RETRY_MS; ; await sleep(PAUSE_MS)) {
      try {
        return await this.json<{ first: number; last: number }>("/records", init);
      } catch (error) {
        if (!(error instanceof WeftlogError) || !isRetryable(error)) throw error;
        isInDoubt ||= error.code === "outcome_unknown";
        if (performance.now() > deadlineMs)
          throw isInDoubt ? new WeftlogError("outcome_unknown", error.message) : error;
      }
    }
  }

  async page(stream: Stream, position: number | undefined, limit: number) {
    const page = await this.json<PageBody>(pathOf(stream, { position, limit }), {});
    return { ...page, records: page.records.map(toSeen) };
  }

  /** As an `EventSource` does, it connects again whenever the stream ends, with the last id that it has seen. */
  async *follow(stream: Stream, position: number, signal: AbortSignal) {
    const headers: Record<string, string> = { accept: "text/event-stream" };
    for (; ; await sleep(PAUSE_MS, undefined, { signal })) {
      try {
        for await (const { id, data, event } of eventsOf(
          await this.send(pathOf(stream, { position }), { headers, signal }),
        )) {
          if (event === "problem") throw errorOf(JSON.parse(data!));
          if (id === undefined) continue;
          headers["last-event-id"] = id;
          yield { records: data === undefined ? [] : [toSeen(JSON.parse(data))], cursor: Number(id) };
        }
      } catch (error) {
        const failure = asWeftlogError(error);
        if (!isRetryable(failure)) throw failure;
      }
      this.gateway++;
    }
  }

  private async json<Body>(path: string, init: RequestInit) {
    const { gateway } = this;
    try {
      const response = await this.send(path, { ...init, signal: AbortSignal.timeout(TIMEOUT_MS) });
      return (await response.json()) as Body;
    } catch (error) {
      const failure = asWeftlogError(error);
      if (isRetryable(failure)) this.gateway = gateway + 1;
      throw failure;
    }
  }

  private async send(path: string, init: RequestInit) {
    const headers = { ...(init.headers as object), authorization: this.authorization };
    const response = await fetch(this.urls[this.gateway % this.urls.length] + path, { ...init, headers });
    if (!response.ok) throw errorOf(await response.json());
    return response;
  }
}

function pathOf({ book, ...selection }: Stream, more: Record<string, number | undefined>) {
  const given = Object.entries({ ...selection, ...more }).filter(([, value]) => value !== undefined);
  return `/books/${book}/records?${given.map(([name, value]) => `${name}=${value}`).join("&")}`;
}

/** Each whole event's fields. One that the stream's end cuts short is dropped. */
async function* eventsOf(response: Response) {
  let rest = "";
  for await (const text of response.body!.pipeThrough(new TextDecoderStream())) {
    const events = (rest + text).split("\n\n");
    rest = events.pop()!;
    for (const event of events) {
      const fields = [...event.matchAll(/^(\w+): ?(.*)$/gm)].map(([, name, value]) => [name, value]);
      yield Object.fromEntries(fields) as Record<string, string | undefined>;
    }
  }
}

function errorOf(problem: unknown) {
  const { code, detail, field } = problem as { code: ErrorCode; detail: string; field?: string };
  return WeftlogError.from({ code, message: detail, ...(field !== undefined && { field }) });
}

/** `fetch` fails with a `TypeError` that has a cause, or as its signal says. Anything else is a fault of the reply. */
function asWeftlogError(error: unknown) {
  if (error instanceof WeftlogError) return error;
  const isOfNetwork = error instanceof DOMException || (error instanceof TypeError && error.cause !== undefined);
  if (!isOfNetwork) throw error;
  return new WeftlogError("outcome_unknown", (error as Error).message);
}
