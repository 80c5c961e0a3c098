import { scratchDir } from "../../test/support/scratch.ts";
import { drive, ratioTarget } from "../contest.ts";
import { bytesOnDisk } from "../disk-use.ts";
import { progress, type Report, type Row, type Settings } from "../scenario.ts";
import { formatCell } from "../table.ts";
import { startTenant } from "../weftlog.ts";
import { retwisOn } from "../workloads/retwis-store.ts";
import { loadRetwis } from "../workloads/retwis.ts";

export const summary: string = "ten minutes of Retwis, with auxiliary data wiped midway";

const MINUTES = 10;
const IN_FLIGHT = 256;
/** "As fast", less the noise between two minutes on a shared machine. */
const LEAST = 0.95;

export async function run({ quick, disk }: Settings): Promise<Report> {
  const minuteMs = quick ? 300 : 60_000;
  const data = scratchDir(disk);
  const tenant = await startTenant(data);
  const retwis = await loadRetwis(retwisOn(tenant));
  const operate = (): Promise<unknown> => retwis.operate();
  // A cold first minute would be easy to match.
  await drive(IN_FLIGHT, minuteMs / 6, operate);

  const rows: Row[] = [];
  const rates: number[] = [];
  for (let minute = 1; minute <= MINUTES; minute++) {
    const wiping = minute === MINUTES / 2 + 1 ? tenant.clearAux() : undefined;
    const [{ perSecond, p50Ms, p99Ms }] = await Promise.all([drive(IN_FLIGHT, minuteMs, operate), wiping]);
    await retwis.verify();
    progress(`minute ${minute}: ${formatCell(perSecond)}/s`);
    rates.push(perSecond);
    const figures = { "operations a second": perSecond, "p50 ms": p50Ms, "p99 ms": p99Ms };
    rows.push({ minute, ...figures, "MB on disk": bytesOnDisk(data) / 1e6, event: wiping ? "wiped" : "" });
  }
  return {
    tables: { "Retwis, minute by minute": rows },
    targets: [ratioTarget(`the tenth minute at least ${LEAST}x the first`, rates.at(-1)! / rates[0]!, LEAST)],
  };
}
