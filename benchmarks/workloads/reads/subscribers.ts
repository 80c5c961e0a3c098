import { scratchDir } from "../../../testbed/scratch.ts";
import { type Server, startServer } from "../../../testbed/server.ts";
import { elapsedSeconds } from "../../harness/measure.ts";
import type { Report, Row, Settings } from "../../harness/scenario.ts";
import { formatCell } from "../../harness/table.ts";
import { connectTo } from "../../systems/weftlog.ts";
import { payload } from "../payload.ts";
import { type Bytes, check, fill } from "./reading.ts";

const FULL = { subscribers: 1000, connections: 10, backlog: 5000, live: 2000 };
const QUICK = { subscribers: 50, connections: 2, backlog: 1000, live: 200 };
const PER_CALL = 10;

/** Many subscribers start on a backlog that a restart has taken out of the cache, and then follow new records. */
export async function measureSubscribers({ quick, disk }: Settings): Promise<Report> {
  const { subscribers, connections, backlog, live } = quick ? QUICK : FULL;
  const server = await startServer({ data: scratchDir(disk) });
  const openBook = async (): Promise<Bytes> => (await connectTo(server)).tenant("bench").book("book");
  await (await connectTo(server)).tenant("bench").create();
  const writer = await openBook();
  await writer.create();
  const storedBytes = await growth(server, "written", () => fill(writer, backlog, 100));
  await server.restart();
  const books = await Promise.all(Array.from({ length: connections }, openBook));
  const readers = Array.from({ length: subscribers }, (_, at) => books[at % connections]!.read({ follow: true }));

  async function deliver(first: number, count: number, append?: () => Promise<void>): Promise<[number, number]> {
    const follow = async (reader: (typeof readers)[number]): Promise<void> => {
      for (let index = first; index < first + count; index++) check((await reader.next()).value?.data, index);
    };
    let seconds = 0;
    const readBytes = await growth(server, "read", async () => {
      seconds = await elapsedSeconds(() => Promise.all([...readers.map(follow), append?.()]));
    });
    return [(subscribers * count) / seconds, readBytes];
  }

  async function appendLive(): Promise<void> {
    for (let first = backlog; first < backlog + live; first += PER_CALL) {
      await writer.append(Array.from({ length: PER_CALL }, (_, at) => ({ data: payload(first + at) })));
    }
  }

  const [coldRate, coldBytes] = await deliver(0, backlog);
  if (coldBytes === 0) throw new Error("storage counted no read for a backlog that was not cached");
  let [liveRate, liveBytes] = [0, 0];
  const liveStoredBytes = await growth(server, "written", async () => {
    [liveRate, liveBytes] = await deliver(backlog, live, appendLive);
  });
  await Promise.all(readers.map((reader) => reader.return()));
  const [coldTimes, liveTimes] = [coldBytes / storedBytes, liveBytes / liveStoredBytes];
  const rows: Row[] = [
    { records: "a backlog, not cached", "deliveries a second": coldRate, "times read from storage": coldTimes },
    { records: `live, ${PER_CALL} an append`, "deliveries a second": liveRate, "times read from storage": liveTimes },
  ];
  const times = Math.max(coldTimes, liveTimes);
  const title = `${formatCell(subscribers)} subscribers to one book`;
  return {
    tables: { [title]: rows },
    targets: [{ goal: `${title}: storage is read once`, measured: `${formatCell(times)}x`, met: times <= 1 }],
  };
}

/** How many bytes storage has written, or read, during `work`. */
async function growth(server: Server, what: "written" | "read", work: () => Promise<unknown>): Promise<number> {
  async function total(): Promise<number> {
    const reply = await fetch(`${server.url}/metrics`, { headers: { authorization: `Bearer ${server.token}` } });
    const value = new RegExp(`^weftlog_storage_${what}_bytes_total\\S* (\\S+)`, "m").exec(await reply.text())?.[1];
    if (value === undefined) throw new Error(`the server does not tell how much storage has ${what}`);
    return Number(value);
  }
  const before = await total();
  await work();
  return (await total()) - before;
}
