/** Checks the Promela model exhaustively. See spec/README.md. */
import { Command } from "commander";
import { LARGE_SEARCHES, nameOf, SMALL_SEARCHES } from "../test/verification/model/searches.ts";
import { SPEC, verify } from "../test/verification/model/spin.ts";
import { cleanUp } from "../testbed/cleanup.ts";

const command = new Command("npm run model --")
  .option("--large", "search larger sizes, which takes minutes and up to 4 GB")
  .option("--spec <folder>", "check a changed copy of spec/")
  .option("--only <text>", "run the searches whose names contain this")
  .parse();
const { large, spec = SPEC, only = "" } = command.opts<{ large?: boolean; spec?: string; only?: string }>();

const searches = (large ? LARGE_SEARCHES : SMALL_SEARCHES).filter((search) => nameOf(search).includes(only));
if (searches.length === 0) command.error(`no search has ${JSON.stringify(only)} in its name`);
let failures = 0;
for (const search of searches) {
  try {
    const { states, seconds, reached, problems, trace } = await verify(search, { spec });
    const figures = `${states.toLocaleString("en")} states, ${seconds.toFixed(1)} s, ${reached.length} situations reached`;
    console.log(`${problems.length === 0 ? "ok    " : "FAILED"} ${nameOf(search)}: ${figures}`);
    for (const line of [...trace, ...problems]) console.log(`         ${line}`);
    if (problems.length > 0) failures++;
  } catch (error) {
    console.log(`FAILED ${nameOf(search)}: ${(error as Error).message.trim()}`);
    failures++;
  } finally {
    await cleanUp();
  }
}
console.log(`${searches.length} searched, ${failures} failed`);
process.exitCode = failures === 0 ? 0 : 1;
