import { startCluster } from "../../../testbed/cluster.ts";
import type { Report, Settings } from "../../harness/scenario.ts";
import { connectTo } from "../../systems/weftlog.ts";
import { type Bytes, compareLone, compareScans, fill, readOne, scanPages } from "./reading.ts";

const FULL = { records: 100_000, calls: 1500, repeats: 5 };
const QUICK = { records: 1000, calls: 20, repeats: 1 };
const PER_CALL = 100;

/** Three shards, a gateway that indexes their log, and one that forwards to it. A book is three times the cache. */
export async function measureCluster({ quick, disk }: Settings): Promise<Report> {
  const { records, calls, repeats } = quick ? QUICK : FULL;
  const args = { gateway: ["--cache-mb", "4"] };
  const cluster = await startCluster({ shards: 3, policy: "replace", copies: 1, detectMs: 10_000, args, disk });
  const forwarder = await cluster.add("gateway", { args: ["--logs", "other"] });
  const client = await connectTo({ url: cluster.urls[0]!, token: cluster.token });
  const tenant = client.tenant("bench");
  await tenant.create();
  const [pinned, spread] = [tenant.book<Uint8Array>("pinned"), tenant.book<Uint8Array>("spread")];
  await pinned.create({ placement: { shards: ["s1"] } });
  await spread.create({ placement: { by: "key" } });
  const [seqs] = await Promise.all([fill(pinned, records, PER_CALL, true), fill(spread, records, PER_CALL, true)]);
  await client.logs.add("other");
  await forwarder.ready();
  const far = (await connectTo({ url: forwarder.url, token: cluster.token })).tenant("bench");
  const forwarded: Bytes = far.book("pinned");

  const scans = {
    "pinned to one shard": () => scanPages(pinned, records),
    "spread over three": () => scanPages(spread, records),
    "pinned, forwarded": () => scanPages(forwarded, records),
  };
  const lone = {
    direct: (nth: number) => readOne(pinned, seqs, nth % 1000),
    forwarded: (nth: number) => readOne(forwarded, seqs, nth % 1000),
  };
  return {
    tables: {
      "In a cluster: catching up, records a second": await compareScans(scans, records, repeats),
      "In a cluster: a cached readNext, in µs": await compareLone(lone, calls, repeats),
    },
    targets: [],
  };
}
