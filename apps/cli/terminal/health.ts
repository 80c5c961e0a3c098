import type { Health } from "../../../packages/sdk/libraries/streams/index.ts";

const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
] as const;

export function healthWords(health: Health): string {
  return health.replace("_", " ");
}

/** Such as "stalled; the lag is 5 min old". */
export function healthLine({ health, since }: { health: Health; since?: string | undefined }): string {
  if (since === undefined) return healthWords(health);
  const seconds = Math.max(Date.now() - Date.parse(since), 0) / 1000;
  const [unit, size] = UNITS.find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${healthWords(health)}; the lag is ${Math.floor(seconds / size)} ${unit} old`;
}
