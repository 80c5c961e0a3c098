// Usage billing: each operator pays for the bird strikes that it reports, and no report may be billed twice.
//
//   reports (by airport) ──pricing──▶ charges (by operator) ──invoicing──▶ invoices
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parse } from "csv-parse/sync";
import { lastValueFrom, merge, take } from "rxjs";
import { open } from "weftlog/embedded";
import { processor } from "weftlog/streams";

const CENTS_A_REPORT = 500;
const CENTS_A_DOLLAR_OF_DAMAGE = 2;

const file = new URL("examples/data/birdstrikes.csv", import.meta.resolve("weftlog/package.json"));
const rows = parse(await readFile(file), { columns: true });
const data = await mkdtemp(join(tmpdir(), "weftlog-billing-"));

/** Opens the log, appends some rows, and runs both processors until they have caught up. */
async function bill(newRows) {
  const client = await open({ data });
  const faa = client.tenant("faa");
  await faa.create();
  for (const book of ["reports", "charges"]) await faa.book(book).create();
  await faa.book("reports").append(newRows.map((row) => ({ key: row["Airport Name"], data: row })));

  // State belongs to a key. To sum by operator, first emit each charge under that key.
  const pricing = processor(faa.book("reports"), "pricing").run(({ data: row }, step) => {
    const damage = Number(row["Cost Total $"]);
    const cents = CENTS_A_REPORT + CENTS_A_DOLLAR_OF_DAMAGE * damage;
    step.emit({ book: "charges", key: row["Aircraft Airline Operator"], data: { damage, cents } });
  });

  const invoicing = processor(faa.book("charges"), "invoicing").run(({ key, data: charge }, step) => {
    const { reports, damage, cents } = step.state.get() ?? { reports: 0, damage: 0, cents: 0 };
    const invoice = { reports: reports + 1, damage: damage + charge.damage, cents: cents + charge.cents };
    step.state.set(invoice);
    step.emit({ book: "invoices", key, data: invoice });
  });

  // A processor emits a result for each record that it has committed. A service would just stay subscribed.
  await lastValueFrom(merge(pricing.pipe(take(newRows.length)), invoicing.pipe(take(newRows.length))));

  const invoices = new Map();
  for await (const record of faa.book("invoices").read()) invoices.set(record.key, record.data);
  await client.close();
  return invoices;
}

const dollars = (cents) => (cents / 100).toLocaleString("en-US", { style: "currency", currency: "USD" });

try {
  // The second run knows nothing of the first but what is in the log.
  await bill(rows.slice(0, rows.length / 2));
  const invoices = await bill(rows.slice(rows.length / 2));

  console.log(`${"operator".padEnd(32)}reports${"invoice".padStart(14)}`);
  for (const [operator, { reports, cents }] of [...invoices].sort(([, a], [, b]) => b.cents - a.cents)) {
    console.log(`${operator.padEnd(32)}${String(reports).padStart(7)}${dollars(cents).padStart(14)}`);
  }
  const sum = (field) => [...invoices.values()].reduce((total, invoice) => total + invoice[field], 0);
  console.log(`\n${invoices.size} operators owe ${dollars(sum("cents"))}`);
  console.log(`for ${sum("reports").toLocaleString("en-US")} reports of ${dollars(100 * sum("damage"))} in damage.`);
} finally {
  await rm(data, { recursive: true });
}
