import type { ServerResponse } from "node:http";
import { promisify } from "node:util";
import { gunzip } from "node:zlib";
import type { FastifyReply } from "fastify";
import { invalid, tooLarge } from "../../../packages/wire/errors.ts";

/** A body up to this size is charged to the budget for requests, so that it never waits behind a large body. */
const SMALL_BYTES = 64 * 1024;

/** Reads a body once the caller's budget has room. `limitBytes` applies both before and after decompression. */
export async function readBody({ request, raw: response }: FastifyReply, limitBytes: number): Promise<Uint8Array> {
  const { headers } = request;
  const encoding = headers["content-encoding"]?.trim().toLowerCase() ?? "identity";
  const isPacked = encoding === "gzip" || encoding === "x-gzip";
  if (!isPacked && encoding !== "identity") throw invalid("Content-Encoding", "must be gzip, or absent");
  const sentBytes = headers["transfer-encoding"] === undefined ? Number(headers["content-length"] ?? 0) : limitBytes;
  if (sentBytes > limitBytes) throw tooLarge("body", limitBytes, "bytes");
  const { lifetime, budgets } = request.admitted;
  if (isPacked || sentBytes > SMALL_BYTES) await lifetime.reserve(budgets.bodies, isPacked ? limitBytes : sentBytes);
  else lifetime.take(budgets.requests, sentBytes);
  const body = await collect(response, limitBytes);
  return isPacked && body.length > 0 ? unpack(body, limitBytes) : body;
}

async function unpack(packed: Uint8Array, limitBytes: number): Promise<Uint8Array> {
  try {
    const body = await promisify(gunzip)(packed, { maxOutputLength: limitBytes });
    return new Uint8Array(body.buffer, body.byteOffset, body.length);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ERR_BUFFER_TOO_LARGE") throw tooLarge("body", limitBytes, "bytes");
    throw invalid("Content-Encoding", `says gzip, but the body cannot be unpacked: ${(error as Error).message}`);
  }
}

/** What is left of a refused body is read and thrown away, so that a client still sending it gets to see the reply. */
function collect(response: ServerResponse, limitBytes: number): Promise<Uint8Array> {
  const request = response.req;
  const expectsContinue = request.headers.expect?.toLowerCase() === "100-continue";
  if (expectsContinue && request.httpVersion !== "1.0") response.writeContinue();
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
