import { readLatest } from "../read/latest.ts";
import { type PageOutcome, type IndexQuery, readPage } from "../read/page-read.ts";
import type { ReadContext } from "../read/posting-scan.ts";
import type { Meter } from "./meter.ts";

type Done = (outcome: PageOutcome) => void;

/** Runs a read, and charges each of its slices and each of its fetches from storage to its tenant. */
export function meteredRead(meter: Meter, context: ReadContext, query: IndexQuery, done: Done): void {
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
      query.onWait?.("fetch", fromMs, shard);
      meter.run(tenant, () => loaded(pieces));
    };
    context.bodies.load(needs, arrived, ...rest);
    isCached = false;
  };
  const finish: Done = (outcome) => {
    if ("records" in outcome && !query.isUncharged) meter.delivered(tenant, outcome, sinceMs, shard);
    done(outcome);
  };
  const host = meter.timing(tenant, context.host);
  meter.run(tenant, () => read({ ...context, host, bodies: { load } }, query, finish));
}
