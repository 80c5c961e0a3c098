// By its package name, so that what runs is the built dist/.
import { type Book, type Client, connect, type Tenant } from "weftlog";
import { defer } from "../../testbed/cleanup.ts";
import { type Server, startServer } from "../../testbed/server.ts";

export async function connectTo({ url, token }: Pick<Server, "url" | "token">): Promise<Client> {
  const client = await connect({ url, token });
  defer(() => client.close());
  return client;
}

export async function* readBook(book: Book<Uint8Array>): AsyncIterable<Uint8Array> {
  for await (const record of book.read()) yield record.data;
}

/** A tenant of a new server, over a connection. */
export async function startTenant(data: string): Promise<Tenant> {
  const tenant = (await connectTo(await startServer({ data }))).tenant("bench");
  await tenant.create();
  return tenant;
}
