import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchDir } from "../../testbed/scratch.ts";
import { until } from "../../testbed/until.ts";
import { collect } from "../client/records.ts";
import { Load, watchedCluster } from "./load.ts";

const STEPS = ["copying", "held", "copy opened", "directory changed", "moved"];
const PRELOAD = `--require ${JSON.stringify(join(import.meta.dirname, "stop-at-step.cjs"))}`;

/** The mover is the gateway that carries the move out. */
const VICTIMS = {
  mover: (_cluster, mover) => mover,
  "other gateway": (cluster, mover) => cluster.all("gateway").find((each) => each !== mover),
  orderer: (cluster) => cluster.member("orderer-1"),
  "storage server": (cluster) => cluster.member("storage-1"),
};

test(
  "a tenant under load moves back and forth, with each process killed after each step",
  { timeout: 600_000 },
  async () => {
    const stopAt = join(scratchDir(), "step");
    const env = { NODE_OPTIONS: `${process.env.NODE_OPTIONS} ${PRELOAD}`, STOP_AT_FILE: stopAt };
    // The short deadline has what was left behind deleted and erased during the later moves.
    const cluster = await watchedCluster({
      gateways: 2,
      env,
      absenceMs: 60_000,
      args: { gateway: ["--erase-within", "20s"] },
    });
    const client = await cluster.connect();
    const load = await Load.start(cluster);
    load.recordsPerSecond = 60;
    await client.logs.add("second");
    await cluster.until("both logs' shards", ({ shards }) => shards.length === 2);
    const tenant = client.tenant("acme");
    for (const [name, victimOf] of Object.entries(VICTIMS)) {
      for (const step of STEPS) {
        const log = (await tenant.get()).log === "main" ? "second" : "main";
        writeFileSync(stopAt, step);
        const moving = tenant.move({ log });
        await until(`the step ${step}`, () => !existsSync(stopAt));
        const mover = cluster.members.find(({ pid }) => `${pid}` === readFileSync(`${stopAt}.pid`, "utf8"))!;
        mover.isFrozen = true;
        await victimOf(cluster, mover).restart();
        mover.thaw();
        expect(await moving, `the ${name} killed after ${step}`).toMatchObject({ log });
        await load.progress();
        await cluster.ready();
      }
    }
    await load.finishAndVerify();
    expect(await collect(client.tenants())).toMatchObject([{ name: "acme", log: "main" }]);
  },
);
