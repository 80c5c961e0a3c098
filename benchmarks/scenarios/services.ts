import { cleanUp, cleanupMark } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { awaitCalmDisk } from "../harness/calm-disk.ts";
import { chosenCases, joinReports, type Report, type Settings } from "../harness/scenario.ts";
import { jobBacklog, processorBacklog } from "../workloads/services/backlogs.ts";
import { deploy, type Deployment } from "../workloads/services/deployment.ts";
import { idleTenants } from "../workloads/services/idle.ts";
import { besideBacklog, busyTenant } from "../workloads/services/sharing.ts";

export const summary: string = "three workers that run a group, a processor and a queue for all tenants";

const FULL = {
  idle: { tenants: 2000, restMs: 10_000, watchMs: 20_000, newTenants: 10 },
  beside: { backlog: 100_000, spare: 20_000, samples: 30, pauseMs: 200 },
  processor: { tenants: 1000, each: 1000, repeats: 3 },
  jobs: { tenants: 1000, each: 100, repeats: 3 },
  busy: { tenants: 1000, backlog: 10_000, restMs: 5000 },
};
const QUICK = {
  idle: { tenants: 8, restMs: 0, watchMs: 200, newTenants: 1, leaseMs: 2000 },
  beside: { backlog: 100, spare: 300, samples: 2, pauseMs: 0 },
  processor: { tenants: 4, each: 200, repeats: 1 },
  jobs: { tenants: 4, each: 100, repeats: 1 },
  busy: { tenants: 4, backlog: 50, restMs: 0 },
};

type Case = (deployment: Deployment) => Promise<Report>;

export async function run(settings: Settings): Promise<Report> {
  const { quick, disk } = settings;
  const plan = quick ? QUICK : FULL;
  // The tests make a quick run of all cases, and must not install BullMQ.
  const hasPeer = !quick || settings.case !== undefined;
  const cases: Record<string, Case> = {
    idle: (deployment) => idleTenants(deployment, plan.idle),
    ...(!quick && { "idle-20000": (deployment) => idleTenants(deployment, { ...plan.idle, tenants: 20_000 }) }),
    beside: (deployment) => besideBacklog(deployment, plan.beside),
    processor: (deployment) => processorBacklog(deployment, plan.processor),
    jobs: (deployment) => jobBacklog(deployment, plan.jobs, hasPeer ? scratchDir(disk) : undefined),
    busy: (deployment) => busyTenant(deployment, plan.busy),
  };
  // Starting processes is most of a quick run's cost, so its cases share them.
  const shared = quick ? await deploy(scratchDir(disk)) : undefined;
  const reports: Report[] = [];
  for (const measure of chosenCases(cases, settings)) {
    if (!quick && reports.length > 0) await awaitCalmDisk(disk);
    const mark = cleanupMark();
    reports.push(await measure(shared ?? (await deploy(scratchDir(disk)))));
    if (!quick) await cleanUp(mark);
  }
  return joinReports(reports);
}
