import type { Activity, Interference, InterferencePair, TenantActivity } from "../../../packages/wire/interference.ts";
import { table, type TableCell } from "./output.ts";

/** What `weftlog top` shows. The pairs of tenants that slow each other are present only for the admin. */
export type TopView = Activity & Partial<Interference>;

const TENANT_COLUMNS = [
  "TENANT",
  "APPENDS/S",
  "IN B/S",
  "OUT B/S",
  "P50 MS",
  "P99 MS",
  "THROTTLED S",
  "WAITED S",
  "REFUSED/S",
];
const PAIR_COLUMNS = ["VICTIM", "CULPRIT", "RESOURCE", "SECONDS"];
/** The lines taken by titles, headings, gaps and the cursor. */
const FRAME_LINES = 8;

const figures = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** Renders the view, leaving out rows to fit about `lines` lines. */
export function describeTop({ seconds, tenants, pairs }: TopView, lines: number = Infinity): string {
  const maxRows = Math.max(lines - FRAME_LINES, 2);
  const pairRows = Math.min(pairs?.length ?? 0, Math.max(Math.floor(maxRows / 2), maxRows - tenants.length));
  const span = `the last ${Math.round(seconds)} s`;
  const load =
    tenants.length === 0
      ? `No tenant was active in ${span}.`
      : `Tenants, in ${span}\n${listed(TENANT_COLUMNS, tenants.map(tenantRow), maxRows - pairRows)}`;
  if (pairs === undefined) return load;
  if (pairs.length === 0) return `${load}\n\nNobody was slowed by another tenant in the last minute.`;
  return `${load}\n\nWho slowed whom, in the last minute\n${listed(PAIR_COLUMNS, pairs.map(pairRow), pairRows)}`;
}

function listed(columns: string[], rows: TableCell[][], maxRows: number): string {
  const rest = rows.length > maxRows ? `\nand ${rows.length - maxRows} more` : "";
  return table([columns, ...rows.slice(0, maxRows)]) + rest;
}

function tenantRow(row: TenantActivity): TableCell[] {
  const rates = [row.appendRecordsPerSecond, row.appendBytesPerSecond, row.readBytesPerSecond];
  const times = [row.appendP50Ms, row.appendP99Ms, row.throttledSeconds, row.waitedSeconds, row.refusalsPerSecond];
  return [row.tenant, ...[...rates, ...times].map((value) => value && figures.format(value))];
}

function pairRow({ victim, culprit, resource, seconds }: InterferencePair): TableCell[] {
  return [victim, culprit, resource, seconds.toFixed(3)];
}
