import { expect } from "vitest";
import type { Ask, Gateway } from "../http/gateway.ts";

export const TEXT = { "content-type": "text/plain" };

/** A new tenant, with calls on its streams. Bodies are JSON unless the headers say otherwise. */
export async function streamsOf(gateway: Gateway) {
  const tenant = await gateway.tenant();
  const send = (method: string, path: string, ask?: Ask) => gateway.send(method, `${tenant.path}/streams/${path}`, ask);

  async function call(method: string, path: string, ask?: Ask) {
    const response = await send(method, path, ask);
    const { status, headers } = response;
    return { status, headers, offset: headers.get("stream-next-offset"), text: await response.text() };
  }

  async function must(method: string, path: string, ask?: Ask) {
    const reply = await call(method, path, ask);
    expect(reply.status, reply.text).toBeLessThan(300);
    return reply;
  }

  const books = async () =>
    (await gateway.must("GET", `${tenant.path}/books?hidden=true`)).books.map(({ name }) => name);
  return { tenant, send, call, must, books };
}

export function producer(id: string, seq: number, epoch = 0) {
  return { "producer-id": id, "producer-epoch": `${epoch}`, "producer-seq": `${seq}` };
}
