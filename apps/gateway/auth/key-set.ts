/** The public keys that verify an application's JWTs, from a file or a URL that the operator named. */
import { readFile } from "node:fs/promises";
import { createLocalJWKSet, type JSONWebKeySet, type JWTVerifyGetKey } from "jose";
import type { Logger } from "../../../packages/log/runtime/driver.ts";
import { linkedAbort, pause } from "../../../packages/primitives/abort.ts";
import { isLoopback } from "../../../packages/primitives/loopback.ts";

/** How often the keys are loaded again. This is how a removed key stops being trusted. */
const FILE_REFRESH_MS = 1000;
const URL_REFRESH_MS = 30_000;
/** Anyone can send a JWT with an unknown key, so loads start at most this often. */
const LOAD_GAP_MS = 500;
const FETCH_TIMEOUT_MS = 5000;
const MAX_KEY_SET_BYTES = 1024 * 1024;

export class KeySet {
  /** Finds a JWT's key among those that were loaded last. It is a new function whenever they have changed. */
  keys: JWTVerifyGetKey = createLocalJWKSet({ keys: [] });
  private readonly source: string | URL;
  private readonly logger: Logger;
  private readonly closed: AbortController = new AbortController();
  private timer: NodeJS.Timeout | undefined;
  private text: string | undefined;
  /** The load that has yet to start, and the last one that has. */
  private next: Promise<boolean> | undefined;
  private last: Promise<unknown> = Promise.resolve();
  private startedMs: number = -Infinity;
  private isFailing: boolean = false;

  constructor(source: string, logger: Logger) {
    this.source = /^https?:\/\//i.test(source) ? checkUrl(source) : source;
    this.logger = logger;
  }

  /** A file that cannot be read fails the start. A key server does not, since stored tokens work without it. */
  async open(): Promise<void> {
    const isFile = typeof this.source === "string";
    if (isFile) {
      await this.load().catch((error: unknown) => {
        throw new Error(`cannot load the JWT keys from ${String(this.source)}: ${(error as Error).message}`);
      });
    } else void this.refresh();
    this.timer = setInterval(() => void this.refresh(), isFile ? FILE_REFRESH_MS : URL_REFRESH_MS).unref();
  }

  /** Resolves once a load that began after this call has ended, and says whether it worked. If not, the old keys stay. */
  refresh(): Promise<boolean> {
    return (this.next ??= this.last.then(async () => {
      await pause(Math.max(0, this.startedMs + LOAD_GAP_MS - performance.now()), this.closed.signal).catch(() => {});
      const loading = this.tryLoad();
      [this.last, this.next, this.startedMs] = [loading, undefined, performance.now()];
      return loading;
    }));
  }

  close(): void {
    clearInterval(this.timer);
    this.closed.abort();
  }

  private async tryLoad(): Promise<boolean> {
    try {
      await this.load();
      if (this.isFailing) this.logger.info({}, "the JWT keys can be loaded again");
      this.isFailing = false;
    } catch (err) {
      const isNews = !this.isFailing && !this.closed.signal.aborted;
      if (isNews) this.logger.warn({ err }, "the JWT keys cannot be loaded, so the last ones stay in use");
      this.isFailing = true;
    }
    return !this.isFailing;
  }

  private async load(): Promise<void> {
    const { source } = this;
    const bytes = typeof source === "string" ? await readFile(source) : await download(source, this.closed.signal);
    const text = new TextDecoder().decode(bytes);
    if (text === this.text) return;
    this.keys = createLocalJWKSet(parseKeySet(text));
    this.text = text;
  }
}

/** Whoever can change the keys on their way can sign any JWT. */
function checkUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url !== undefined && (url.protocol === "https:" || isLoopback(url))) return url;
  throw new Error("the URL of the JWT keys must be https, or http on loopback");
}

/** It follows no redirect, so that it asks no host but the one that the operator named. */
async function download(url: URL, closed: AbortSignal): Promise<Uint8Array> {
  const { controller, release } = linkedAbort(closed);
  const timer = setTimeout(() => controller.abort(new Error(`no answer in ${FETCH_TIMEOUT_MS} ms`)), FETCH_TIMEOUT_MS);
  try {
    const response = await fetch(url, { redirect: "error", signal: controller.signal });
    if (!response.ok) throw new Error(`the key server answered ${response.status}`);
    const chunks: Uint8Array[] = [];
    let bytes = 0;
    for await (const chunk of (response.body ?? []) as AsyncIterable<Uint8Array>) {
      if ((bytes += chunk.length) > MAX_KEY_SET_BYTES)
        throw new Error(`the key set is over ${MAX_KEY_SET_BYTES} bytes`);
      chunks.push(chunk);
    }
    return Buffer.concat(chunks);
  } finally {
    clearTimeout(timer);
    release();
    controller.abort();
  }
}

/** The errors do not quote the text, which may be a private key that was named by mistake. */
function parseKeySet(text: string): JSONWebKeySet {
  let set: JSONWebKeySet | undefined;
  try {
    set = JSON.parse(text) as JSONWebKeySet;
  } catch {}
  if (!Array.isArray(set?.keys)) throw new Error('it is not a JSON Web Key Set, such as {"keys":[…]}');
  if (set.keys.some((key) => "d" in Object(key) || "k" in Object(key)))
    throw new Error("it has a private or shared key; give only the public keys of key pairs");
  return set;
}
