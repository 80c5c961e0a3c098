import { expect, test } from "vitest";
import { connect } from "../../../packages/sdk/index.ts";
import { session, sliding, windows } from "../../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { Random } from "../../../testbed/random.ts";
import { startServer } from "../../../testbed/server.ts";
import { underTurmoil } from "../../support/turmoil.ts";
import { byKey, dataOf, drawEvents, modelWindows, watermarks } from "./event-time-model.ts";

const SEED = Number(process.env.SEED ?? Math.floor(Math.random() * 2 ** 31));
const SHAPES = { sliding: sliding(60, 30), session: session(40) };
const LATENESS_MS = 30;
const ROUNDS = 3;
const PER_ROUND = 1500;

const WORKER = `
  import { connect } from "weftlog";
  import { windows } from "weftlog/streams";
  const client = await connect({ url: process.env.WEFTLOG_URL, token: process.env.WEFTLOG_TOKEN });
  for (const [name, window] of Object.entries(${JSON.stringify(SHAPES)})) {
    const eventTime = { of: ({ data }) => data.at, latenessMs: ${LATENESS_MS}, late: { book: name + "-late" } };
    const ids = { initial: () => [], add: (ids, { data }) => [...ids, data.id], merge: (a, b) => [...a, ...b] };
    windows(client.tenant("acme").book("in"), name, { window, eventTime, leaseMs: 1000, snapshotBytes: 4096 })
      .aggregate(ids, async (closed, step) => {
        // Slow enough that faults strike while windows fire.
        await new Promise((resolve) => (closed.value[0] % 3 === 0 ? setTimeout(resolve, 1) : resolve()));
        step.emit({ book: name, data: { ...closed, value: closed.value.toSorted((a, b) => a - b) } });
      })
      .subscribe();
  }`;

test(`windows over records out of order come out once each, while workers and the server fail, SEED=${SEED}`, async () => {
  const server = await startServer();
  const client = await connect({ url: server.url, token: server.token });
  defer(() => client.close());
  const acme = client.tenant("acme");
  await acme.create();
  const names = Object.keys(SHAPES);
  const outputs = names.flatMap((name) => [name, `${name}-late`]);
  for (const name of ["in", ...outputs]) await acme.book(name).create();
  const events = drawEvents(new Random(SEED), ROUNDS * PER_ROUND - 1, 30);
  // Its own windows stay open, and it closes all others.
  const closer = { key: "closer", data: { id: events.length, at: 1e9 } };
  const input = [...events, closer];
  const marks = watermarks(events, LATENESS_MS);
  const eventTime = { of: () => 0, latenessMs: LATENESS_MS, late: "drop" } as const;
  const handles = names.map((name) => windows(acme.book("in"), name, { window: SHAPES[name], eventTime }));

  await underTurmoil({
    server,
    script: WORKER,
    rounds: ROUNDS,
    seed: SEED,
    beforeRound: (round) => acme.book("in").append(input.slice(round * PER_ROUND, (round + 1) * PER_ROUND)),
    progress: async () => (await acme.book("sliding").tail()).last,
    isDone: async () => {
      const groups = await Promise.all(handles.map((handle) => handle.describe().catch(() => undefined)));
      return groups.every((group) => group?.lag === 0);
    },
  });

  for (const name of names) {
    const model = modelWindows(events, SHAPES[name], marks);
    // A partition with no lag may still have windows to fire for another partition's record.
    await expect
      .poll(async () => (await acme.book(name).count()).count, { timeout: 60_000 })
      .toBe(model.windows.length);
    expect(byKey(await dataOf(acme.book(name)))).toEqual(byKey(model.windows));
    const late = await dataOf(acme.book(`${name}-late`));
    expect(late.map(({ id }) => id).toSorted((a, b) => a - b)).toEqual(model.late);
  }
});
