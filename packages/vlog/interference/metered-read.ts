import { readLatest } from "../read/latest.ts";
import { type PageOutcome, type Query, readPage } from "../read/page-read.ts";
import type { ReadContext } from "../read/posting-scan.ts";
import type { Meter } from "./meter.ts";

type Done = (outcome: PageOutcome) => void;

/** Runs a read in a scene that times its every slice, and its every trip to storage. */
export function meteredRead(meter: Meter, scene: ReadContext, query: Query, done: Done): void {
  const { tenant } = query;
  const read = query.latest ? readLatest : readPage;
  const sinceMs = meter.now();
  let shard: string | undefined;
  const load: ReadContext["bodies"]["load"] = (needs, loaded, ...rest) => {
    const fromMs = meter.now();
    let isCached = true;
    const arrived: typeof loaded = (pieces) => {
      if (isCached || needs.length === 0) return loaded(pieces);
      shard = meter.fetched(tenant, needs, fromMs);
      meter.run(tenant, () => loaded(pieces));
    };
    scene.bodies.load(needs, arrived, ...rest);
    isCached = false;
  };
  const finish: Done = (outcome) => {
    if ("records" in outcome) meter.delivered(tenant, outcome, sinceMs, shard);
    done(outcome);
  };
  meter.run(tenant, () => read({ ...scene, host: meter.timing(tenant, scene.host), bodies: { load } }, query, finish));
}
