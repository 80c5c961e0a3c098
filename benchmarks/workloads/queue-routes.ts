/** A queue over HTTP: its rates, and what 100,000 dead letters do to them and to listing. */
import { Agent, request } from "node:http";
import { text } from "node:stream/consumers";
import type { Tenant } from "weftlog";
import { queue } from "weftlog/queue";
import { defer } from "../../testbed/cleanup.ts";
import { startServer } from "../../testbed/server.ts";
import { drive } from "../harness/contest.ts";
import { inLanes, median } from "../harness/measure.ts";
import { progress, type Report, type Row, type Settings } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { connectTo } from "../systems/weftlog.ts";

type Ask = <Reply>(path: string, body?: object) => Promise<Reply>;
type LetterPage = { deadLetters: { id: number; failures: { error: { stack?: string } }[] }[]; next?: number };

const CALLERS = 16;
const PAGE_LETTERS = 100;
const MOST_PAGE_MS = 50;
const DATA = "x".repeat(126);
const ERROR = Object.assign(new Error("no mailbox"), { stack: "    at send (file:///app/mail.js:10:5)\n".repeat(25) });

export async function measureQueueRoutes(data: string, { quick }: Settings): Promise<Report> {
  const [letters, runMs] = quick ? [1000, 100] : [100_000, 1000];
  const server = await startServer({ data });
  const tenant = (await connectTo(server)).tenant("bench");
  await tenant.create();
  const ask = askerOf(`${server.url}/v1/tenants/bench/queues/`, (await tenant.tokens.create()).token);
  await ratesOf(ask, "warm-up", 3 * runMs);
  const rates: Row[] = [{ "dead letters": 0, ...(await ratesOf(ask, "plain", runMs)) }];

  progress(`making ${letters} dead letters`);
  const ids = await makeDeadLetters(tenant, letters);
  const page = async (after: number): Promise<void> => {
    const { deadLetters } = await ask<LetterPage>(`mail/dead-letters?after=${after}&limit=${PAGE_LETTERS}`);
    const whole = deadLetters.filter(({ id, failures }) => id > after && failures[0]?.error.stack === ERROR.stack);
    if (whole.length !== PAGE_LETTERS) throw new Error(`a page had ${whole.length} whole dead letters`);
  };
  const times: Record<string, number> = {
    "the first request, which loads the queue": await medianMs(1, () => ask("mail")),
    "depth and age": await medianMs(21, () => ask("mail")),
    [`the first page of ${PAGE_LETTERS}`]: await medianMs(21, () => page(0)),
    [`the last page of ${PAGE_LETTERS}`]: await medianMs(21, () => page(ids.at(-PAGE_LETTERS - 1)!)),
  };
  const slowestPageMs = Math.max(...Object.values(times).slice(2));
  rates.push({ "dead letters": letters, ...(await ratesOf(ask, "mail", runMs)) });
  times["redriving all"] = await medianMs(1, async () => {
    const { count } = await ask<{ count: number }>("mail/dead-letters/redrive", {});
    if (count !== letters) throw new Error(`${count} of ${letters} dead letters were redriven`);
  });
  const { producers } = await tenant.usage();
  return {
    tables: {
      [`Messages a second over HTTP, from ${CALLERS} callers`]: rates,
      [`Over HTTP with ${formatCell(letters)} dead letters`]: Object.entries(times).map(([asked, ms]) => ({
        request: asked,
        ms,
      })),
    },
    targets: [
      {
        goal: `a page of dead letters within ${MOST_PAGE_MS} ms`,
        measured: `${formatCell(slowestPageMs)} ms`,
        met: slowestPageMs <= MOST_PAGE_MS,
      },
    ],
    details: { producers },
  };
}

/** Gets, or with a body posts. `fetch` would cost the caller more than the request costs the server. */
function askerOf(base: string, token: string): Ask {
  const agent = new Agent({ keepAlive: true });
  defer(() => agent.destroy());
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  return <Reply>(path: string, body?: object) =>
    new Promise<Reply>((resolve, reject) => {
      const sent = request(base + path, { agent, headers, method: body ? "POST" : "GET" }, (response) => {
        const settle = (reply: string): void =>
          response.statusCode === 200 ? resolve(JSON.parse(reply) as Reply) : reject(new Error(reply));
        text(response).then(settle).catch(reject);
      });
      sent.on("error", reject).end(body && JSON.stringify(body));
    });
}

/** Pushes for a while, then pops and acknowledges half of the messages singly, and the rest ten at a time. */
async function ratesOf(ask: Ask, name: string, runMs: number): Promise<Row> {
  let [pushed, finished] = [0, 0];
  const pushes = await drive(CALLERS, runMs, () => ask(`${name}/messages`, { data: DATA }).then(() => pushed++));
  const drainTo = async (most: number, count: number): Promise<number> => {
    const [startMs, before] = [performance.now(), finished];
    await inLanes(
      CALLERS,
      () => finished < most,
      async () => {
        const { messages } = await ask<{ messages: { receipt: string }[] }>(`${name}/pops`, { count });
        if (messages.length === 0) return;
        const receipts = messages.map(({ receipt }) => receipt);
        const { counted } = await ask<{ counted: boolean[] }>(`${name}/acks`, { receipts });
        if (counted.includes(false)) throw new Error("an ack did not count");
        finished += counted.length;
      },
    );
    return (1000 * (finished - before)) / (performance.now() - startMs);
  };
  const [singly, byTens] = [await drainTo(pushed / 2, 1), await drainTo(pushed, 10)];
  if (finished !== pushed) throw new Error(`${finished} messages were finished, and ${pushed} pushed`);
  return { pushes: pushes.perSecond, "popped and acked, 1 a pop": singly, "10 a pop": byTens };
}

/** Gives their ids, lowest first. */
async function makeDeadLetters(tenant: Tenant, count: number): Promise<number[]> {
  const mail = queue(tenant, "mail", { maxAttempts: 1 });
  const ids: number[] = [];
  await inLanes(
    2000,
    (index) => index < count,
    async () => ids.push((await mail.push(DATA)).id),
  );
  await inLanes(
    1000,
    (index) => index < count,
    async () => (await mail.pop({ waitMs: Infinity }))!.nack({ error: ERROR }),
  );
  await mail.close();
  return ids.sort((a, b) => a - b);
}

async function medianMs(times: number, operate: () => Promise<unknown>): Promise<number> {
  const took: number[] = [];
  while (took.length < times) {
    const startMs = performance.now();
    await operate();
    took.push(performance.now() - startMs);
  }
  return median(took);
}
