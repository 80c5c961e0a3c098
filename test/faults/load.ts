import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { defer } from "../../testbed/cleanup.ts";
import { until } from "../../testbed/until.ts";
import { openBook, post, readAll } from "./orders.ts";

const RETRIED_STATUSES = [0, 503, 504];
const LANES_PER_CLIENT = 32;

/** Two SDK clients with many appends in flight, and two HTTP writers that retry under an idempotency key. */
export async function startLoad(server) {
  const writers = [];
  const lanes = [];
  const errors = [];
  let going = true;
  let abandoned = false;
  defer(() => {
    going = false;
    abandoned = true;
  });

  function addWriter(name, laneCount, append) {
    const writer = { name, started: 0, acknowledged: 0, seqs: [] };
    writers.push(writer);
    async function lane() {
      while (going) {
        const call = writer.started++;
        writer.seqs[call] = await append(`${name} ${call}`);
        writer.acknowledged++;
      }
    }
    for (let count = 0; count < laneCount; count++) lanes.push(lane().catch((error) => errors.push(error)));
  }

  async function postUntilAnswered(data) {
    for (;;) {
      const { status, body } = await post(server, data);
      if (status === 200) return body.last;
      if (abandoned || !RETRIED_STATUSES.includes(status)) throw new Error(`${status} ${JSON.stringify(body)}`);
      await sleep(20);
    }
  }

  for (const name of ["sdk-a", "sdk-b"]) {
    const book = await openBook(server);
    addWriter(name, LANES_PER_CLIENT, async (data) => (await book.append({ data })).last);
  }
  for (const name of ["http-a", "http-b"]) addWriter(name, 1, postUntilAnswered);

  return {
    /** Waits until each writer has had an append acknowledged that it starts from now on. */
    async progress() {
      const marks = writers.map(({ started }) => started);
      await until("every writer to get on", () => {
        if (errors.length > 0) throw errors[0];
        return writers.every(({ acknowledged }, index) => acknowledged > marks[index]);
      });
    },

    /** Lets the open appends finish, and checks that the book holds just what was acknowledged, in call order. */
    async finishAndVerify() {
      going = false;
      await Promise.all(lanes);
      expect(errors).toEqual([]);
      const stored = await readAll(server);
      for (const { name, seqs } of writers) {
        const acknowledged = seqs.map((seq, call) => ({ seq, data: `${name} ${call}` }));
        expect(stored.filter(({ data }) => data.startsWith(name))).toEqual(acknowledged);
      }
      expect(stored).toHaveLength(writers.reduce((sum, { started }) => sum + started, 0));
      return stored;
    },
  };
}
