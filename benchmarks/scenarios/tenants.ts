import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { type Entrant, loneReportOf, race, ratioTarget, reportOf } from "../harness/contest.ts";
import { chosenCases, joinReports, type Report, type Settings } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { startRedis } from "../systems/redis.ts";
import { connectTo } from "../systems/weftlog.ts";
import { planOf, tried } from "../workloads/appends/load.ts";
import {
  createTenants,
  newStreams,
  redisLive,
  redisTenancy,
  type Tenancy,
  weftlogLive,
  weftlogTenancy,
  withCallers,
  withOneCaller,
} from "../workloads/appends/tenants.ts";

export const summary: string = "JSON events spread over 1,000 tenants, against Redis with a stream for each";

const CALLERS = 256;
const XREAD_CONNECTIONS = [10, 1, 100, 1000];

export async function run(settings: Settings): Promise<Report> {
  const { disk, quick } = settings;
  const count = quick ? 20 : 1000;
  const plan = planOf(quick, { warmUpMs: 2000 });
  const many = `${formatCell(count)} tenants`;
  const [server, redis] = await Promise.all([startServer({ data: scratchDir(disk) }), startRedis(scratchDir(disk))]);
  const client = await connectTo(server);
  const pipelined = redis.connect({ enableAutoPipelining: true });
  const peer = `Redis ${redis.version}`;
  const ours = weftlogTenancy(await createTenants(client, count));
  const theirs = redisTenancy(pipelined, newStreams(count));

  async function rates(title: string, least: number, ...entrants: Entrant[]): Promise<Report> {
    const standings = await race(entrants, plan);
    const ratio = standings[0]!.median / standings[1]!.median;
    const target = ratioTarget(`${title}: ${least}x ${entrants[1]!.system}`, ratio, least);
    return reportOf(title, "records a second", standings, [target]);
  }

  function againstRedis(callers: number, least: number): Promise<Report> {
    const title = `${many}, ${formatCell(callers)} callers`;
    return rates(title, least, withCallers("Weftlog", callers, ours), withCallers(peer, callers, theirs));
  }

  async function one(): Promise<Report> {
    const other = await connectTo(await startServer({ data: scratchDir(disk) }));
    const single = withCallers("Weftlog, one tenant", CALLERS, weftlogTenancy(await createTenants(other, 1)));
    return rates(`${many} against one, ${CALLERS} callers`, 0.6, withCallers("Weftlog", CALLERS, ours), single);
  }

  async function live(): Promise<Report> {
    const followed = weftlogLive(await createTenants(client, count), await connectTo(server));
    const ways = tried(XREAD_CONNECTIONS, quick).map((length): Tenancy => {
      const readers = Array.from({ length }, () => redis.connect());
      return redisLive(pipelined, newStreams(count), readers);
    });
    const title = `${many} with a subscriber each, ${CALLERS} callers`;
    return rates(title, 1, withCallers("Weftlog", CALLERS, followed), withCallers(peer, CALLERS, ...ways));
  }

  async function lone(): Promise<Report> {
    const plain = redisTenancy(redis.connect(), newStreams(count));
    const standings = await race([withOneCaller("Weftlog", ours), withOneCaller(peer, plain, theirs)], plan);
    return loneReportOf(`${many}, one append at a time`, standings, 1.75);
  }

  const cases = {
    16: () => againstRedis(16, 0.8),
    256: () => againstRedis(CALLERS, 1.5),
    4096: () => againstRedis(4096, 2),
    one,
    lone,
    live,
  };
  const reports: Report[] = [];
  for (const measure of chosenCases(cases, settings)) reports.push(await measure());
  return joinReports(reports);
}
