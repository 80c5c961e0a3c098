import { connect, type ConnectOptions } from "../../packages/sdk/index.ts";
import { defer } from "../../testbed/cleanup.ts";

export async function clientOf(url: string, token: ConnectOptions["token"], options: Partial<ConnectOptions> = {}) {
  const client = await connect({ url, token, ...options });
  defer(() => client.close());
  return client;
}

export async function all<Item>(items: AsyncIterable<Item>) {
  const found: Item[] = [];
  for await (const item of items) found.push(item);
  return found;
}

/** The code with which the work fails, or "ok". */
export function outcomeOf(work: Promise<unknown>): Promise<string> {
  return work.then(
    () => "ok",
    (error) => error.code,
  );
}
