import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { from, lastValueFrom, mergeMap, type Observable, range, reduce, toArray } from "rxjs";
import { packageFile } from "../../../packages/primitives/package-files.ts";
import type { Client } from "../../../packages/sdk/index.ts";
import { open } from "../../embedded/index.ts";
import { InputFile } from "../import/input/file.ts";
import { mapRows } from "../import/map-rows.ts";
import { readRows } from "../import/read-rows.ts";
import { RowImporter } from "../import/row-importer.ts";
import { interrupted } from "../terminal/failure.ts";
import { interruptSignal } from "../terminal/interrupt.ts";
import { note } from "../terminal/output.ts";

const CREDIT = "FAA Wildlife Strike Database (US government work), as published in vega-datasets 3.3.1";
const BOOK = "strikes";
const OPERATOR = "Aircraft Airline Operator";
const AIRPORT = "Airport Name";
const COST = "Cost Total $";
const PARTITIONS = 4;

interface Sum {
  tenant: string;
  records: number;
  total: number;
}

export interface DemoResult {
  tenants: number;
  records: number;
  total: number;
  subscribers: number;
  /** Sorted by total, highest first. */
  operators: Sum[];
  credit: string;
}

export async function runDemo(): Promise<DemoResult> {
  const stop = interruptSignal("wait");
  const data = await mkdtemp(join(tmpdir(), "weftlog-demo-"));
  try {
    const client = await open({ data });
    try {
      await importStrikes(client, stop);
      const result = await sumCosts(client);
      if (stop.aborted) throw interrupted();
      return result;
    } finally {
      await client.close();
    }
  } finally {
    await rm(data, { recursive: true, force: true });
  }
}

async function importStrikes(client: Client, stop: AbortSignal): Promise<void> {
  const source = await InputFile.open(packageFile("examples/data/birdstrikes.csv"));
  const rows = readRows(source, { name: source.name, fields: [OPERATOR, AIRPORT] }, note);
  await new RowImporter(client, BOOK).load(mapRows(rows, { tenantFrom: OPERATOR, key: AIRPORT }), stop);
}

async function sumCosts(client: Client): Promise<DemoResult> {
  const sums = from(client.tenants()).pipe(mergeMap(({ name }) => sumOfTenant(client, name)));
  const operators = (await lastValueFrom(sums.pipe(toArray()))).filter(({ records }) => records > 0);
  operators.sort((a, b) => b.total - a.total || a.tenant.localeCompare(b.tenant, "en"));
  return {
    tenants: operators.length,
    records: operators.reduce((sum, { records }) => sum + records, 0),
    total: operators.reduce((sum, { total }) => sum + total, 0),
    subscribers: operators.length * PARTITIONS,
    operators,
    credit: CREDIT,
  };
}

/** A subscription has no end of its own, so each is told to stop at the book's last record. */
function sumOfTenant(client: Client, tenant: string): Observable<Sum> {
  const book = client.tenant(tenant).book<Record<string, string>>(BOOK);
  const subscribers = (last: number): Observable<{ data: Record<string, string> }> =>
    range(0, PARTITIONS).pipe(
      mergeMap((index) => book.observe({ partition: { index, of: PARTITIONS }, before: last + 1 })),
    );
  const zero = { tenant, records: 0, total: 0 };
  return from(book.tail()).pipe(
    mergeMap(({ last }) => subscribers(last)),
    reduce((sum, { data }) => ({ tenant, records: sum.records + 1, total: sum.total + Number(data[COST]) }), zero),
  );
}
