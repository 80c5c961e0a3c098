import { expect, test } from "vitest";
import { checkTenants } from "./check-tenants.ts";
import { emptyHistory } from "./history.ts";

const QUOTA = { books: 1, producers: 2, storedBytes: 33, tags: 1, appendRecordsPerSecond: 3 };

/** A tenant at all of its quotas: three records of 11 bytes by two senders, a read of them, and its usage. */
function soundTenant(name: string) {
  const log = [1, 2, 3].map((seq) => ({ seq, book: "b", tags: ["tag"], value: `${name}-${seq}` }));
  const history = { ...emptyHistory(name, { ...QUOTA }), oneGatewayUntilMs: Infinity };
  history.creations.push({ book: "b", startedMs: 0, endedMs: 1, outcome: "exists" });
  for (const { seq, ...record } of log) {
    const span = { startedMs: 10 * seq, endedMs: 10 * seq + 1 };
    history.appends.push({ ...span, orders: [], records: [record], unless: [], outcome: seq, sender: `${seq % 2}` });
  }
  const page = { records: [...log], cursor: 3, position: 3, more: false };
  history.reads.push({ startedMs: 100, endedMs: 101, book: "b", after: 0, page });
  const usage = { appendedRecords: 3, appendedBytes: 33, storedBytes: 33, books: 1, tags: 1, producers: 2 };
  history.usages.push({ startedMs: 110, endedMs: 111, usage });
  return { history, log, ...history, usage };
}

type Sound = ReturnType<typeof soundTenant>;

function refuse({ appends }: Sound, fields: object, atMs = 50) {
  const records = [{ book: "b", tags: ["tag"], value: "refused" }];
  appends.push({
    startedMs: atMs,
    endedMs: atMs,
    orders: [],
    records,
    unless: [],
    outcome: "quota_exceeded",
    ...fields,
  });
}

test("sound tenants pass, also with a refusal that was due, and a usage that a trim has lowered", () => {
  const [a, b] = [soundTenant("a"), soundTenant("b")];
  refuse(a, { refusedBy: "storedBytes" });
  a.creations.push({ book: "c", startedMs: 5, endedMs: 6, outcome: "quota_exceeded" });
  b.trims.push({ book: "b", through: 1, floor: 1, startedMs: 105, endedMs: 106 });
  b.usage.storedBytes = 22;
  expect(checkTenants([a, b])).toEqual([]);
});

test.each<[string, RegExp, (a: Sound, b: Sound) => unknown]>([
  ["another's record in the log", /^isolation: a has b-1/, (a, b) => a.log.push(b.log[0]!)],
  ["another's record in a page", /^isolation: a has b-1/, (a, b) => a.reads[0]!.page!.records.push(b.log[0]!)],
  ["another's idempotency key", /^isolation: .* key/, (a) => refuse(a, { outcome: "idempotency_mismatch" })],
  [
    "a read after the deletion",
    /^isolation: .* deletion/,
    (a) => (a.history.deletion = { startedMs: 60, endedMs: 61 }),
  ],
  ["a fault in the second tenant's history", /^outcomes: .*\(b\)$/, (_, b) => b.log.pop()],
  ["a book too many", /^quotas: 1 books/, ({ quota }) => (quota.books = 0)],
  ["a producer too many", /^quotas: 2 senders/, ({ quota }) => (quota.producers = 1)],
  ["a byte too many", /^quotas: a-3 took storedBytes/, ({ quota }) => (quota.storedBytes = 32)],
  ["a tag too many", /^quotas: a-1 took tags/, ({ quota }) => (quota.tags = 0)],
  ["appends too fast", /^quotas: 3 records in/, ({ quota }) => (quota.appendRecordsPerSecond = 1)],
  ["a refusal by no quota", /^quotas: .* does not limit/, (a) => refuse(a, { refusedBy: "waitingBytes" })],
  ["a refusal of bytes that fit", /^quotas: .* fitted/, (a) => refuse(a, { refusedBy: "storedBytes" }, 5)],
  ["a refusal of a tag that fits", /^quotas: .* fitted/, (a) => refuse(a, { refusedBy: "tags" })],
  [
    "a refusal of a book that fits",
    /^quotas: book c/,
    ({ creations }) => creations.push({ book: "c", startedMs: -2, endedMs: -1, outcome: "quota_exceeded" }),
  ],
])("%s is caught", (_, violation, spoil) => {
  const [a, b] = [soundTenant("a"), soundTenant("b")];
  spoil(a, b);
  expect(checkTenants([a, b])).toContainEqual(expect.stringMatching(violation));
});

test.each(Object.keys(soundTenant("a").usage))("a usage whose %s is off by one is caught", (field) => {
  for (const error of [-1, 1]) {
    const tenant = soundTenant("a");
    tenant.usage[field] += error;
    expect(checkTenants([tenant])).toEqual([expect.stringMatching(`^usage: ${field} is`)]);
  }
});
