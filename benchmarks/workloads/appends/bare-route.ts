/** A process with the least that a durable HTTP append takes: Fastify, and one LMDB commit for all that waits. */
import { fastify } from "fastify";
import { RawLog } from "./lmdb.ts";

const [dir = "", recordBytes] = process.argv.slice(2);
const log = new RawLog(dir);
let waiting: { texts: string[]; committed: Promise<void> } | undefined;
let previous: Promise<void> = Promise.resolve();
let last = 0;

function store(text: string): Promise<void> {
  if (waiting === undefined) {
    const texts: string[] = [];
    const turnEnded = previous.then(() => new Promise((resolve) => setImmediate(resolve)));
    previous = turnEnded.then(() => {
      waiting = undefined;
      return log.append(Buffer.from(texts.join("")));
    });
    waiting = { texts, committed: previous };
  }
  waiting.texts.push(text);
  return waiting.committed;
}

const app = fastify();
app.post<{ Body: { records: [{ data: unknown }] } }>("/records", async ({ body }) => {
  const seq = ++last;
  await store(JSON.stringify(body.records[0].data));
  return { first: seq, last: seq, time: Date.now() };
});
app.post("/drain", async () => {
  const texts: string[] = [];
  await log.drain(Number(recordBytes), (data) => texts.push(Buffer.from(data).toString()));
  return `[${texts.join()}]`;
});
console.log(`listening on ${await app.listen({ host: "127.0.0.1", port: 0 })}`);
