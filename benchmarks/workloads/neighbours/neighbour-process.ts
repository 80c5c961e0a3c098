/** The other end of `neighbour.ts`. */
import { setTimeout as sleep } from "node:timers/promises";
import { inLanes } from "../../harness/measure.ts";
import type { Load, Order, Report } from "./neighbour.ts";
import { type Address, connectTenant, SCANNED_BOOKS, type TenantClient } from "./systems.ts";

let bytes = 0;
let isOver = false;
/** A scan goes on where its last run stopped. A slow one would otherwise reread the books' starts, which the cache can hold. */
const cursors = new Map<string, number>();

function work(
  client: TenantClient,
  address: Address,
  { kind, recordBytes, records, inFlight }: Load,
): Promise<unknown> {
  const batch = Array.from({ length: records }, () => ({ data: Buffer.alloc(recordBytes, 1) }));
  const append = async (): Promise<void> => {
    await client.append(batch);
    bytes += records * recordBytes;
  };
  const scan = async (book: string): Promise<void> => {
    const place = JSON.stringify([address, book]);
    for await (const record of client.scan!(book, cursors.get(place) ?? 0)) {
      if (isOver) return void cursors.set(place, record.seq);
      bytes += record.data.length;
    }
    cursors.delete(place);
  };
  const more = (): boolean => !isOver;
  if (kind === "append") return inLanes(inFlight, more, append);
  return Promise.all(SCANNED_BOOKS.map((book) => inLanes(1, more, () => scan(book))));
}

const report = (message: Report): void => void process.send!(message);

process.on("disconnect", () => process.exit());
process.on("message", async ({ address, load, warmUpMs, ms }: Order) => {
  const client = await connectTenant(address);
  isOver = false;
  const working = work(client, address, load);
  await sleep(warmUpMs);
  const [startMs, startBytes] = [performance.now(), bytes];
  report("warm");
  await sleep(ms);
  const bytesPerSecond = (1000 * (bytes - startBytes)) / (performance.now() - startMs);
  isOver = true;
  await working;
  await client.close();
  report(bytesPerSecond);
});
