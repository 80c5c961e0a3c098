import type { ScheduleState } from "../../../packages/sdk/libraries/queue/index.ts";

/** Well past the error of the server's clock as the console knows it, and the age of a polled list. */
const OVERDUE_MS = 10_000;

export interface ScheduleTrouble {
  tone: "bad" | "warn";
  badge: string;
  detail: string;
}

export function troubleOfSchedule({ nextAt, error }: ScheduleState, nowMs: number): ScheduleTrouble | undefined {
  if (error !== undefined) return { tone: "bad", badge: "failing", detail: error.message };
  if (nowMs - Date.parse(nextAt) < OVERDUE_MS) return undefined;
  return { tone: "warn", badge: "overdue", detail: "No worker has taken it." };
}
