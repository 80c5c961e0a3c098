/** A worker process. Its arguments are a server's URL, a service token and a book's name. An error of a task ends it. */
import { setTimeout as sleep } from "node:timers/promises";
import { type AllTenants, connect } from "weftlog";
import { queue } from "weftlog/queue";
import { consumerGroup, processor } from "weftlog/streams";
import type { Job } from "../messages.ts";
import { indexOfPayload } from "../payload.ts";
import { type Handlers, obey } from "./orders.ts";

const [url = "", token = "", bookName = ""] = process.argv.slice(2);
const client = await connect({ url, token });

const start: Handlers["start"] = ({ kind, name, prefix, tenant, concurrency, handlerMs, leaseMs }, note) => {
  // The libraries take either handle, and the handlers use nothing in which the two differ.
  const source =
    tenant === undefined ? client.allTenants({ prefix }) : (client.tenant(tenant) as unknown as AllTenants);
  const book = source.book<Uint8Array>(bookName);
  const options = { concurrency, leaseMs };
  async function handle(index: number): Promise<void> {
    note(index);
    if (handlerMs !== undefined) await sleep(handlerMs);
  }

  if (kind === "queue") {
    const jobs = queue<Job>(source, name);
    const worker = jobs.work(({ index }) => handle(index), options);
    return () => Promise.all([jobs.close(), worker.closed]);
  }
  if (kind === "group") {
    const group = consumerGroup(book, name, options);
    group.consume(({ data }) => handle(indexOfPayload(data))).subscribe();
    return () => group.close();
  }
  const counter = processor<Uint8Array, number>(book, name, options);
  const committed = counter.run(async ({ data }, step) => {
    // oxlint-disable-next-line typescript/await-thenable -- handlers may await it, and that is the slower way
    const count = ((await step.state.get()) ?? 0) + 1;
    step.state.set(count);
    return { index: indexOfPayload(data), count };
  });
  committed.subscribe(({ index, count }) => note(index, count));
  return () => counter.close();
};

/** Every subscription and waiting feed call is here, and so is any other request that is under way. */
function openRequests(): number {
  return client["session"].connection.link?.["unanswered"].size ?? 0;
}

obey({ start, openRequests });
