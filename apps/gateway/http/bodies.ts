import type { IncomingMessage, ServerResponse } from "node:http";
import { invalid, tooLarge } from "../../../packages/wire/errors.ts";
import { ByteBudget } from "../byte-budget.ts";
import type { Identity } from "../service.ts";
import type { Exchanges } from "./exchanges.ts";

export const JSON_TYPE: string = "application/json";
export const LINES_TYPE: string = "application/x-ndjson";

/** Besides JSON's own: what curl and fetch declare when they are not told. No cookie is a credential, so this is safe. */
const TAKEN_AS_JSON = new Set(["", JSON_TYPE, "application/x-www-form-urlencoded", "text/plain"]);
/** A body up to this size costs no more than its socket's own buffers. */
const SMALL_BYTES = 64 * 1024;
const TENANT_BUDGET_BYTES = 64 * 1024 * 1024;

/** Which of `accepted` the body is. */
export function mediaTypeOf({ headers }: IncomingMessage, accepted: readonly string[]): string {
  const encoding = headers["content-encoding"];
  if (encoding !== undefined && encoding !== "identity") throw invalid("Content-Encoding", "is not supported");
  if (headers["content-type"] === JSON_TYPE && accepted.includes(JSON_TYPE)) return JSON_TYPE;
  const declared = (headers["content-type"] ?? "").split(";", 1)[0]!.trim().toLowerCase();
  const type = TAKEN_AS_JSON.has(declared) || declared.endsWith("+json") ? JSON_TYPE : declared;
  if (!accepted.includes(type)) throw invalid("Content-Type", `must be ${accepted.join(" or ")}`);
  return type;
}

/** Takes in the bodies of requests whose token is good. A tenant's large ones take turns, within a budget of its own. */
export class Bodies {
  private readonly exchanges: Exchanges;
  private readonly uploads: Map<string | undefined, { budget: ByteBudget; count: number }> = new Map();

  constructor(exchanges: Exchanges) {
    this.exchanges = exchanges;
  }

  read(response: ServerResponse, { tenant }: Identity, limitBytes: number): Promise<Uint8Array> {
    const { headers } = response.req;
    const mostBytes = headers["transfer-encoding"] === undefined ? Number(headers["content-length"] ?? 0) : limitBytes;
    if (mostBytes > limitBytes) throw tooLarge("body", limitBytes, "bytes");
    return mostBytes <= SMALL_BYTES ? collect(response, limitBytes) : this.readInTurn(response, tenant, mostBytes);
  }

  private async readInTurn(response: ServerResponse, tenant: string | undefined, bytes: number): Promise<Uint8Array> {
    const uploads = this.uploads.get(tenant) ?? { budget: new ByteBudget(TENANT_BUDGET_BYTES), count: 0 };
    this.uploads.set(tenant, uploads);
    uploads.count++;
    try {
      await uploads.budget.reserve(bytes, this.exchanges.signalOf(response));
      return await collect(response, bytes).finally(() => uploads.budget.give(bytes));
    } finally {
      if (--uploads.count === 0) this.uploads.delete(tenant);
    }
  }
}

/** What is left of a refused body is read and thrown away, so that a client still sending it gets to see the reply. */
function collect(response: ServerResponse, limitBytes: number): Promise<Uint8Array> {
  const request = response.req;
  if (request.headers.expect?.toLowerCase() === "100-continue" && request.httpVersion !== "1.0")
    response.writeContinue();
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    const cutShort = (): void => {
      if (!request.readableEnded) reject(invalid("body", "did not arrive whole"));
    };
    if (request.destroyed) return cutShort();
    request.on("close", cutShort);
    request.on("data", function take(chunk: Buffer) {
      size += chunk.length;
      if (size <= limitBytes) return void chunks.push(chunk);
      request.off("data", take);
      chunks.length = 0;
      reject(tooLarge("body", limitBytes, "bytes"));
    });
    request.on("end", () => {
      const body = chunks.length === 1 ? chunks[0]! : Buffer.concat(chunks);
      chunks.length = 0;
      resolve(new Uint8Array(body.buffer, body.byteOffset, body.length));
    });
  });
}
