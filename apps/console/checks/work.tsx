/** Work that is not getting done: in services, and in tenants' groups, processors, queues and functions. */
import type { ComponentChildren } from "preact";
import type { AppInfo } from "../../../packages/sdk/libraries/functions/index.ts";
import type { ScheduleState } from "../../../packages/sdk/libraries/queue/index.ts";
import type { GroupDescription, ServiceDescription } from "../../../packages/sdk/libraries/streams/index.ts";
import { hasCode, WeftlogError } from "../../../packages/wire/errors.ts";
import { Name } from "../parts/text.tsx";
import { linkTo } from "../state/address.ts";
import { path } from "../state/api.ts";
import {
  type GroupKind,
  groupLink,
  healthWords,
  loadGroups,
  loadServices,
  serviceLink,
  serviceName,
} from "../state/consumers.ts";
import { age, count, plural } from "../state/format.ts";
import type { Get } from "../state/polling.ts";
import { isSlow, isUnserved, type QueueDepth } from "../state/queue-depth.ts";
import { troubleOfSchedule } from "../state/schedule-trouble.ts";
import { type CheckResult, type Finding, type Place, unchecked } from "./finding.ts";
import { checkInvocations } from "./invocations.ts";

/** The findings in a list, and whether the list went on. */
type Part = { findings: Finding[]; lag: number; count: number; isCut: boolean };

const MAX_SERVICES = 50;
/** How many of a tenant's groups are checked, and how many of each other kind. */
const MAX_OF_A_KIND = 25;

export async function checkServices(get: Get, nowMs: () => number): Promise<CheckResult> {
  const { rows, next } = await loadServices(get, { limit: MAX_SERVICES });
  const findings = rows.flatMap(({ description, error, ...service }): Finding | Finding[] => {
    const title = (
      <>
        Service <Name of={serviceName(service)} />
      </>
    );
    const fix = { link: serviceLink(service), label: "Open service" };
    if (description === undefined) return unchecked(service.controlBook, title, error, fix);
    const trouble = troubleOfService(description, nowMs());
    return trouble === undefined ? [] : { key: service.controlBook, title, fix, ...trouble };
  });
  const lag = sum(rows.map(({ description }) => description?.lag ?? 0));
  const checked = `${next === undefined ? "" : "the first "}${plural(rows.length, "service")}`;
  return { checked, findings, lag, gap: next === undefined ? undefined : "cut" };
}

function troubleOfService(
  of: ServiceDescription,
  nowMs: number,
): Pick<Finding, "tone" | "badge" | "detail"> | undefined {
  const { health, members, behind, setAside, setAsideCount } = of;
  if (health === "caught_up" || health === "working") {
    return members.length > 0
      ? undefined
      : { tone: "warn", badge: "no workers", detail: "Nothing waits, but no worker is running." };
  }
  const worst = behind.find((each) => each.health === health);
  const parts = [
    members.length === 0 && "No worker is running.",
    members.length > 0 && health === "stalled" && worst && `It is stuck in ${worst.tenant}.`,
    health === "missed_records" && worst && `A trim overtook it in ${worst.tenant}.`,
    setAside[0] &&
      `${plural(setAsideCount, "tenant")} set aside. In ${setAside[0].tenant}: ${setAside[0].error.message}`.slice(
        0,
        200,
      ),
    health === "stalled" && lagSentence(of, nowMs),
  ];
  return { tone: "bad", badge: healthWords(health), detail: parts.filter(Boolean).join(" ") };
}

function lagSentence({ lag, since }: Pick<GroupDescription, "lag" | "since">, nowMs: number): string {
  return `The lag is ${count(lag)}${since === undefined ? "" : `, and ${age(nowMs - Date.parse(since))} old`}.`;
}

/** With `isNamed`, each finding names the tenant. */
export async function checkTenantWork(
  get: Get,
  nowMs: () => number,
  tenant: string,
  isNamed: boolean,
): Promise<CheckResult> {
  const titleOf = (noun: string, name: string): ComponentChildren => (
    <>
      {noun} <Name of={name} />
      {isNamed && (
        <>
          {" "}
          of <Name of={tenant} />
        </>
      )}
    </>
  );
  const place = { get, nowMs, tenant, titleOf };
  const parts = {
    group: await checkGroups(place, "group"),
    processor: await checkGroups(place, "processor"),
    queue: await checkQueues(place),
    app: await checkApps(place),
  };
  const counted = Object.entries(parts).map(
    ([noun, part]) => `${part.isCut ? "the first " : ""}${plural(part.count, noun)}`,
  );
  const all = Object.values(parts);
  return {
    checked: counted.join(", "),
    findings: all.flatMap(({ findings }) => findings),
    lag: sum(all.map(({ lag }) => lag)),
    gap: all.some(({ isCut }) => isCut) ? "cut" : undefined,
  };
}

async function checkGroups({ get, nowMs, tenant, titleOf }: Place, kind: GroupKind): Promise<Part> {
  const { rows, next } = await loadGroups(get, tenant, kind, { limit: MAX_OF_A_KIND });
  const findings = rows.flatMap(({ description, error, ...group }): Finding | Finding[] => {
    const fix = { link: groupLink(group), label: `Open ${kind}` };
    const title = titleOf(kind === "group" ? "Group" : "Processor", group.name);
    if (description === undefined) return unchecked(fix.link, title, error, fix);
    const { health, members } = description;
    if (health !== "stalled" && health !== "missed_records") return [];
    const stall = `${members.length === 0 ? "No member is running" : "A handler has not finished"}. ${lagSentence(description, nowMs())}`;
    const detail = health === "stalled" ? stall : "A trim removed records before they were handled.";
    return { key: fix.link, tone: "bad", badge: healthWords(health), title, detail, fix };
  });
  return {
    findings,
    lag: sum(rows.map(({ description }) => description?.lag ?? 0)),
    count: rows.length,
    isCut: next !== undefined,
  };
}

async function checkQueues(place: Place): Promise<Part> {
  const { get, tenant, titleOf } = place;
  const { queues, next } = await get<{ queues: QueueDepth[]; next?: string }>(path`tenants/${tenant}/queues`, {
    limit: MAX_OF_A_KIND,
  });
  const findings: Finding[] = [];
  let isCut = next !== undefined;
  for (const queue of queues) {
    const { name, ready, dead, oldestAgeMs = 0, error } = queue;
    const fix = { link: linkTo("tenants", tenant, "queues", name), label: "Open queue" };
    const add = (badge: string, detail: string): number =>
      findings.push({ key: `${badge} ${fix.link}`, tone: "warn", badge, title: titleOf("Queue", name), detail, fix });
    if (error !== undefined) add("unreadable", error);
    if (dead > 0) add("dead letters", `It has ${plural(dead, "dead letter")}.`);
    if (isUnserved(queue))
      add("not served", `No worker is taking its ${plural(ready, "message")}. The oldest is ${age(oldestAgeMs)} old.`);
    if (isSlow(queue))
      add("slow", `Its oldest message is ${age(oldestAgeMs)} old. A job hangs, or the workers are far behind.`);
    if (error !== undefined) continue;
    await checkOne(findings, titleOf("Queue", name), fix, async () => {
      if (!(await checkSchedules(place, "queues", name, findings))) isCut = true;
    });
  }
  return {
    findings,
    lag: sum(queues.map(({ ready, inFlight }) => ready + inFlight)),
    count: queues.length,
    isCut,
  };
}

async function checkApps(place: Place): Promise<Part> {
  const { get, tenant, titleOf } = place;
  const { apps, next } = await get<{ apps: AppInfo[]; next?: string }>(path`tenants/${tenant}/functions`, {
    limit: MAX_OF_A_KIND,
  });
  const findings: Finding[] = [];
  let isCut = next !== undefined;
  for (const { name, functions } of apps) {
    const fix = { link: linkTo("tenants", tenant, "functions", name), label: "Open app" };
    await checkOne(findings, titleOf("App", name), fix, async () => {
      const isWhole = await checkInvocations(place, { name, functions: functions.slice(0, MAX_OF_A_KIND) }, findings);
      if (!(await checkSchedules(place, "functions", name, findings))) isCut = true;
      if (!isWhole || functions.length > MAX_OF_A_KIND) isCut = true;
    });
  }
  return { findings, lag: 0, count: apps.length, isCut };
}

/** One queue or app that cannot be checked does not hide the others. One that was deleted meanwhile is no trouble. */
async function checkOne(
  findings: Finding[],
  title: ComponentChildren,
  fix: Required<Finding>["fix"],
  check: () => Promise<void>,
): Promise<void> {
  try {
    await check();
  } catch (error) {
    if (!(error instanceof WeftlogError) || hasCode(error, "unavailable", "unauthenticated")) throw error;
    if (!hasCode(error, "not_found")) findings.push(unchecked(fix.link, title, error, fix));
  }
}

/** Adds to `findings`, and gives whether it saw every schedule of the queue or the app. */
async function checkSchedules(
  { get, nowMs, tenant, titleOf }: Place,
  kind: "queues" | "functions",
  owner: string,
  findings: Finding[],
): Promise<boolean> {
  const route = path`tenants/${tenant}/${kind}/${owner}/schedules`;
  const { schedules, next } = await get<{ schedules: ScheduleState[]; next?: string }>(route, { limit: MAX_OF_A_KIND });
  const fix = { link: linkTo("tenants", tenant, kind, owner), label: "Open schedules" };
  for (const schedule of schedules) {
    const trouble = troubleOfSchedule(schedule, nowMs());
    const title = titleOf("Schedule", schedule.name);
    if (trouble) findings.push({ key: `schedule ${fix.link} ${schedule.name}`, title, fix, ...trouble });
  }
  return next === undefined;
}

export function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}
