import { expect, test } from "vitest";
import { connect } from "../../../packages/sdk/index.ts";
import { functions } from "../../../packages/sdk/libraries/functions/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { startServer } from "../../../testbed/server.ts";
import { collect } from "../../client/records.ts";
import { underTurmoil } from "../../support/turmoil.ts";

const WORKER = `
  import { connect } from "weftlog";
  import { functions } from "weftlog/functions";
  const client = await connect({ url: process.env.WEFTLOG_URL, token: process.env.WEFTLOG_TOKEN });
  const app = functions(client.tenant("acme"), "clock");
  await app.schedule("tick", { cron: "* * * * * *", function: "note" });
  await app.serve({ note: (_, call) => call.append([{ data: call.schedule }]) }, { leaseMs: 500, maxCrashes: 99 });`;

test("with workers killed and frozen and the server restarted, each second is fired exactly once", async () => {
  const server = await startServer();
  const client = await connect({ url: server.url, token: server.token });
  defer(() => client.close());
  const acme = client.tenant("acme");
  await acme.create();
  const app = functions(acme, "clock");
  const { nextAt } = await app.schedule("tick", { cron: "* * * * * *", function: "note" });
  const notes = acme.book<{ time: string; missedSince?: string }>("clock");
  await notes.create();
  const seconds = async () =>
    (await collect(notes.read()))
      .flatMap(({ data: { time, missedSince = time } }) => {
        const [first, last] = [missedSince, time].map((each) => (Date.parse(each) - Date.parse(nextAt)) / 1000);
        return Array.from({ length: last! - first! + 1 }, (_, n) => first! + n);
      })
      .sort((a, b) => a - b);
  let wanted = 0;
  await underTurmoil({
    server,
    script: WORKER,
    workers: 2,
    rounds: 3,
    beforeRound: async () => (wanted = Math.ceil((Date.now() - Date.parse(nextAt)) / 1000) + 2),
    progress: async () => (await seconds()).length,
    isDone: async () => new Set((await seconds()).filter((second) => second < wanted)).size === wanted,
  });
  expect((await seconds()).filter((second) => second < wanted)).toEqual(Array.from({ length: wanted }, (_, n) => n));
});
