import { setTimeout as sleep } from "node:timers/promises";
import type { Book } from "weftlog";
import { within } from "../../packages/primitives/abort.ts";
import { connect } from "../../packages/sdk/index.ts";
import { describedPaths } from "../../test/http/description.ts";
import { httpRequests, type Request, socketRequests } from "../../test/misbehaving/requests.ts";
import { openSender } from "../../test/misbehaving/sender.ts";
import { makeTenants } from "../../test/misbehaving/tenants.ts";
import { defer } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { progress, type Report, type Settings } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { connectTo } from "../systems/weftlog.ts";

export const summary: string = "how long one request of any kind and size stalls another tenant";

const MOST_MS = 250;
const RUNS = 3;
const SHOWN = 8;
/** A long poll is given up after this. */
const ANSWER_MS = 2000;
/** For the work that a request leaves behind, such as a flush of the index. */
const AFTERMATH_MS = { small: 5, large: 300 };
const LARGE_BYTES = 50_000;
const QUICK_COUNTS = { idleTenants: 10, booksWithMetadata: 10, taggedAppends: 1 };

interface Stall {
  request: string;
  "append ms": number;
  "read ms": number;
}

export async function run({ quick, disk, case: only = "" }: Settings): Promise<Report> {
  const server = await startServer({ data: scratchDir(disk) });
  const admin = await connect({ url: server.url, token: server.token });
  defer(() => admin.close());
  const { token, quietToken, mend } = await makeTenants(admin, server.url, quick ? QUICK_COUNTS : undefined);
  const book = (await connectTo({ url: server.url, token: quietToken })).tenant("quiet").book("book");
  const paths = await describedPaths(server);
  const requests = [...httpRequests(paths, token), ...socketRequests()].filter(
    ({ kind, form }, index) => `${kind}: ${form}`.includes(only) && (!quick || index % 50 === 0),
  );
  const worst = new Map<Request, Stall>();
  for (let round = 0; round < (quick ? 1 : RUNS); round++) {
    for (const request of requests) {
      await mend();
      const [sender, bytes] = [await openSender(request, server.url, token), request.bytes(round)];
      const stall = await slowestBeside(book, async () => {
        sender.send(bytes);
        await within(
          /wait|live|cancel|credit|ping/.test(request.kind + request.form) ? 100 : ANSWER_MS,
          sender.outcome,
        );
        await sleep(
          AFTERMATH_MS[bytes.length > LARGE_BYTES || request.form === "all that it gives" ? "large" : "small"],
        );
      });
      sender.leave();
      const name = `${request.kind.replace("/v1/tenants/{tenant}", "T")}: ${request.form}`;
      if (longer(stall) > longer(worst.get(request))) worst.set(request, { request: name, ...stall });
    }
    progress(`run ${round + 1}: ${formatCell(Math.max(...[...worst.values()].map(longer)))} ms at worst`);
  }
  const rows = [...worst.values()].sort((a, b) => longer(b) - longer(a));
  const alone = await slowestBeside(book, () => sleep(quick ? 100 : 10_000));
  await server.stop();
  const title = `The quiet tenant's slowest append and read beside each of ${requests.length} requests, worst first`;
  const goal = `no request stalls another tenant for over ${MOST_MS} ms`;
  return {
    tables: { [title]: [...rows.slice(0, SHOWN).map((row) => ({ ...row })), { request: "none, for 10 s", ...alone }] },
    targets: [{ goal, measured: `${formatCell(longer(rows[0]))} ms`, met: longer(rows[0]) <= MOST_MS }],
    details: rows,
  };
}

function longer(stall: Omit<Stall, "request"> | undefined): number {
  return stall === undefined ? 0 : Math.max(stall["append ms"], stall["read ms"]);
}

/** One append and one read are under way at every moment, so any stall falls within one of each. */
async function slowestBeside(book: Book, work: () => Promise<unknown>): Promise<Omit<Stall, "request">> {
  const over = new AbortController();
  const slowest = async (ask: () => Promise<unknown>): Promise<number> => {
    let mostMs = 0;
    while (!over.signal.aborted) {
      const startMs = performance.now();
      await ask();
      mostMs = Math.max(mostMs, performance.now() - startMs);
    }
    return mostMs;
  };
  const times = Promise.all([slowest(() => book.append({ data: 0 })), slowest(() => book.readPrev())]);
  await work().finally(() => over.abort());
  const [appendMs, readMs] = await times;
  return { "append ms": appendMs, "read ms": readMs };
}
