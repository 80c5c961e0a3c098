import type { Activity, Interference, InterferencePair, TenantActivity } from "../../../packages/wire/interference.ts";
import { type Cell, table } from "./output.ts";

/** Only the admin gets the pairs. */
export type Top = Activity & Partial<Interference>;

const TENANT_COLUMNS = ["TENANT", "APPENDS/S", "IN B/S", "OUT B/S", "P50 MS", "P99 MS", "THROTTLED S", "WAITED S"];
const PAIR_COLUMNS = ["VICTIM", "CULPRIT", "RESOURCE", "SECONDS"];
/** Titles, headings, gaps and the cursor's line. */
const FRAME_LINES = 8;

const figures = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** In about so many lines. */
export function describeTop({ seconds, tenants, pairs }: Top, lines: number = Infinity): string {
  const room = Math.max(lines - FRAME_LINES, 2);
  const pairRoom = Math.min(pairs?.length ?? 0, Math.max(Math.floor(room / 2), room - tenants.length));
  const span = `the last ${Math.round(seconds)} s`;
  const load =
    tenants.length === 0
      ? `No tenant was active in ${span}.`
      : `Tenants, in ${span}\n${listed(TENANT_COLUMNS, tenants.map(tenantRow), room - pairRoom)}`;
  if (pairs === undefined) return load;
  if (pairs.length === 0) return `${load}\n\nNobody was slowed by another tenant in the last minute.`;
  return `${load}\n\nWho slowed whom, in the last minute\n${listed(PAIR_COLUMNS, pairs.map(pairRow), pairRoom)}`;
}

function listed(columns: string[], rows: Cell[][], room: number): string {
  const rest = rows.length > room ? `\nand ${rows.length - room} more` : "";
  return table([columns, ...rows.slice(0, room)]) + rest;
}

function tenantRow(row: TenantActivity): Cell[] {
  const rates = [row.appendRecordsPerSecond, row.appendBytesPerSecond, row.readBytesPerSecond];
  const times = [row.appendP50Ms, row.appendP99Ms, row.throttledSeconds, row.waitedSeconds];
  return [row.tenant, ...[...rates, ...times].map((value) => value && figures.format(value))];
}

function pairRow({ victim, culprit, resource, seconds }: InterferencePair): Cell[] {
  return [victim, culprit, resource, seconds.toFixed(3)];
}
