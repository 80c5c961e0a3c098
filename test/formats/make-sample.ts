/**
 * Writes the samples of the present format: `npm run build && npx tsx test/formats/make-sample.ts [KIND...]`.
 * Run it for a new format, last of all before its release. The samples of released formats must never change.
 */
import "./makers/past-clock.mjs";
import { cleanUp } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { makeCluster } from "./makers/cluster.ts";
import { makeDeadlines } from "./makers/deadlines.ts";
import { makeLibraries } from "./makers/libraries.ts";
import { makeSingleProcess } from "./makers/single-process.ts";
import { packSample } from "./sample.ts";

const MAKERS = { format: makeSingleProcess, cluster: makeCluster, libraries: makeLibraries, deadlines: makeDeadlines };

for (const kind of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(MAKERS)) {
  const folder = scratchDir();
  await MAKERS[kind](folder);
  packSample(folder, kind);
}
await cleanUp();
// The libraries' workers were left in the middle of their work, and would wait for their server for ever.
process.exit();
