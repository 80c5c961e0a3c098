/*
 * Who may do what. A row gives the ways to ask, those who are allowed, and what to ask with.
 *
 * A way is a route, a call's name, or the type of a socket message. In a route, T is the tenant's path and B the book's.
 * `SSE` is a GET for events. A GET's first row is also that of its HEAD, unless that has its own.
 *
 * The allowed are those with any of the row's words, and none of its words with a minus. matrix-tokens.ts gives each
 * kind of token its words. All others must get 401 if their token is invalid, and otherwise 403.
 *
 *   admin, service                   these kinds, whatever their limits
 *   whole                            all scopes and no limit in the tenant: admins, a service, a token and a JWT
 *   read, append, consume, manage    that scope alone. `worker` has both read and append, and also has those words
 *   books                            all scopes, in books that include the row's. `prefix` is the one with a bookPrefix
 *   otherBooks                       all scopes, in other books. `otherPrefix` is the one with a bookPrefix
 *   tags                             all scopes, for the tag `ann`
 *   outsider                         all scopes, in another tenant
 *   valid, anyone                    any of the above; and also those with no good token
 */
import { ALL_TENANTS } from "../../packages/wire/requests.ts";
import { frameOf } from "../http/raw-socket.ts";
import { BOOK, CLOSED, FEED, type Fixtures, GROUP_PREFIX, LIBRARY_DATA, SPARE, SPARE_FEED } from "./matrix-fixtures.ts";

export type Params = Record<string, unknown>;

export interface Details {
  /** For the path, and the rest for the query, the body or the message. */
  params?: Params;
  query?: Params;
  body?: unknown;
  /** Makes what the request needs, and may give more params. It runs again before each change that is allowed. */
  first?: () => unknown;
  /** The markers that a success must have, of those that its token may see. */
  shows?: string;
  /** Text that a success must have. */
  has?: string;
  /** Text that counts as the marker `bob`, since it tells of that record. */
  bob?: string;
  /** Those who must get 404 in place of 403. */
  hiddenFrom?: string;
  /** The allowed ask about this tenant, since the request would ruin `acme`. */
  scratchTenant?: string;
  /** The allowed get 400 with this text, which the gateway says only after it has checked the token. */
  invalid?: string;
}

export type Row = [ways: string, allowed: string, details?: Details];

const T = "/v1/tenants/acme";
const INSIDE = "valid -outsider";
const READERS = "whole books read consume";
const TENANT_READERS = `${READERS} tags otherBooks`;
const MANAGERS = "whole books manage";
/** They may both read and append in the book's hidden books. */
const WORKERS = "whole books worker";
const book = BOOK;

export function rowsOf(fixtures: Fixtures): Row[] {
  const parts = [open, cluster, tenants, tokens, books, reads, appends, across, groups, queues, invocations, streams];
  return parts.flatMap((part) => part(fixtures));
}

function open(): Row[] {
  return [
    ["GET /, GET /console/main.js, GET /console/style.css, GET /console/icon.svg", "anyone"],
    ["GET /healthz, GET /readyz, GET /openapi.json, OPTIONS T/streams/*", "anyone"],
    ["GET /v1/socket", "anyone", { invalid: "must be websocket" }],
    ["hello, cancel", "valid"],
    ["ping", "valid revoked"],
  ];
}

function cluster(): Row[] {
  // test/cluster/command.test.ts has these succeed.
  const inCluster = { invalid: "needs a cluster" };
  return [
    ["GET /metrics", "admin"],
    ["cluster.status, GET /v1/cluster", "admin"],
    ["cluster.interference, GET /v1/interference", "admin"],
    ["cluster.confirmClock, POST /v1/clock", "admin"],
    ["cluster.clearAux, DELETE /v1/aux", "admin"],
    ["backup.state", "admin"],
    ["backup.entries", "admin", { params: { from: 1 } }],
    ["backup.batches", "admin", { params: { segment: 1, from: 0, to: 1 } }],
    ["cluster.reclaim, POST /v1/reclaim", "admin"],
    ["shard.list, GET /v1/shards", "admin"],
    ["shard.add, POST /v1/shards, PUT /v1/shards/:shard", "admin", inCluster],
    ["shard.finalize, POST /v1/shards/:shard/finalize", "admin", inCluster],
    ["log.list, GET /v1/logs", "admin"],
    ["log.add, PUT /v1/logs/:log", "admin", inCluster],
    ["server.drain, POST /v1/servers/:server/drain", "admin", inCluster],
    ["server.remove, DELETE /v1/servers/:server", "admin", inCluster],
    ["defaults.get, GET /v1/defaults", "admin"],
    ["defaults.update, PATCH /v1/defaults", "admin", { params: { quota: { books: 9999 } } }],
    ["activity.history, GET /v1/activity/history", "admin"],
    ["activity.rank, GET /v1/usage", "admin", { shows: "acme rival" }],
    ["audit.list, GET /v1/audit", "admin", { shows: "acme rival system" }],
  ];
}

function tenants({ making }: Fixtures): Row[] {
  const OVERSEERS = "whole read consume manage";
  const importing = (params: Params, first?: () => unknown) => ({ scratchTenant: "imported", params, first });
  const frame = Buffer.from(frameOf("1", book)).toString("base64");
  const make = (path: string) => making(`/v1/tenants/${path}`);
  return [
    ["tenant.list, GET /v1/tenants", "valid", { shows: "acme rival" }],
    ["tenant.get, GET T", INSIDE, { shows: "acme" }],
    ["tenant.access, GET T/access", INSIDE],
    ["tenant.usage, GET T/usage", OVERSEERS],
    ["activity.get, GET /v1/activity", `${OVERSEERS} outsider -service`],
    ["activity.ofTenant, GET T/activity", `${OVERSEERS} -service`],
    ["audit.ofTenant, GET T/audit", "whole manage", { shows: "wide" }],
    ["tenant.create, PUT T", INSIDE],
    ["tenant.create, PUT T", "admin", { params: { weight: 2 } }],
    ["tenant.create, PUT T", "admin", { params: { tenant: "acme-new" } }],
    ["tenant.update, PATCH T", "whole manage -service", { params: { retention: { seconds: 86_400 } } }],
    ["tenant.update, PATCH T", "admin", { params: { retention: null, weight: 2 } }],
    ["tenant.update", "admin", { params: { weight: null } }],
    ["tenant.update", "admin", { params: { quota: null } }],
    ["tenant.update, PATCH T", "admin", { params: { merge: { quota: { books: 9999 } } } }],
    ["tenant.clearAux, DELETE T/aux", "whole manage"],
    ["tenant.delete, DELETE T", "admin", { scratchTenant: "doomed", first: make("doomed") }],
    ["tenant.erase, POST T/erase", "whole manage", { params: { tag: "nobody" } }],
    ["tenant.move, POST T/move", "admin", { params: { log: "main" } }],
    ["export.begin, export.books, export.tagFloors, export.addresses", "admin"],
    ["export.rows", "admin", { params: { through: 1, after: "3" } }],
    ["export.freeze", "admin", { params: { frozen: false } }],
    ["import.begin", "admin", importing({ through: 2 }, make("imported"))],
    ["import.records", "admin", importing({ frame, seqs: [2], times: [1] }, make(`imported/books/${book}`))],
    ["import.floor", "admin", importing({ floor: 1 })],
    ["import.rows", "admin", importing({ rows: [] })],
    ["import.addresses", "admin", importing({ addresses: [] })],
    ["import.end", "admin", importing({})],
  ];
}

function tokens({ token }: Fixtures): Row[] {
  const ANY_MANAGER = `${MANAGERS} tags otherBooks`;
  const narrowest = { scopes: ["manage"], books: [book], tags: ["ann"] };
  const narrow = { first: () => token(`${T}/tokens`, narrowest), hiddenFrom: "otherBooks" };
  const wide = { first: () => token(`${T}/tokens`, { name: "secret-wide" }), hiddenFrom: ANY_MANAGER };
  const foreign = { first: () => token("/v1/tenants/rival/tokens", narrowest), hiddenFrom: ANY_MANAGER };
  const system = { first: () => token("/v1/tokens", { name: "secret-system" }) };
  const [CREATE, GET] = ["token.create, POST T/tokens", "token.get, GET T/tokens/:id"];
  const DELETE = "token.delete, DELETE T/tokens/:id";
  return [
    [CREATE, `${ANY_MANAGER} -service`],
    [CREATE, `${MANAGERS} tags -service`, { params: narrowest }],
    [CREATE, "whole books tags otherBooks -service", { params: { scopes: ["consume"] } }],
    [CREATE, `${MANAGERS} otherBooks -service`, { params: { tags: ["ann", "bob"] } }],
    [CREATE, "whole manage tags -service", { params: { books: [book, "ledger"] } }],
    [CREATE, `${ANY_MANAGER} -prefix -otherPrefix -service`, { params: { bookPrefix: "user" } }],
    ["token.list, GET T/tokens", ANY_MANAGER],
    [GET, `${MANAGERS} tags`, narrow],
    [GET, "whole", { ...wide, shows: "wide" }],
    [GET, "", foreign],
    [DELETE, `${MANAGERS} tags`, narrow],
    [DELETE, "whole", wide],
    [DELETE, "", foreign],
    ["serviceToken.create, POST /v1/tokens", "admin", { params: { tenantPrefix: "acme" } }],
    ["serviceToken.create, POST /v1/tokens", "admin", { params: { admin: true } }],
    ["serviceToken.resume, POST /v1/tokens/resume", "admin"],
    ["serviceToken.list, GET /v1/tokens", "admin", { shows: "system" }],
    ["serviceToken.get, GET /v1/tokens/:id", "admin", { ...system, shows: "system" }],
    ["serviceToken.delete, DELETE /v1/tokens/:id", "admin", system],
  ];
}

function books({ making, annSeq, bobSeq }: Fixtures): Row[] {
  const bob = `"last":${bobSeq}`;
  const spare = { params: { book: SPARE }, first: making(`${T}/books/${SPARE}`) };
  const [TAIL, TRIM] = ["book.tail, GET B/tail", "book.trim, POST B/trim"];
  const aux = (seq: number) => ({ params: { seq, name: "view", value: "1", binary: false }, body: { data: 1 } });
  return [
    ["book.list, GET T/books", `${TENANT_READERS} manage`, { shows: "user-1 user-12 user-123" }],
    ["book.list, GET T/books", `${TENANT_READERS} manage`, { params: { hidden: true, contains: "/$queue" } }],
    ["book.list, GET T/books", `${TENANT_READERS} manage`, { params: { prefix: book }, bob: `${bob},` }],
    ["book.get, GET B", `${READERS} tags manage`, { shows: "user-12" }],
    ["book.placements", INSIDE, { params: { books: [book] } }],
    [TAIL, `${READERS} tags`, { bob: `${bob},`, shows: "bob" }],
    [TAIL, `${READERS} tags`, { params: { tags: ["ann"] }, has: `"last":${annSeq}}` }],
    [TAIL, READERS, { params: { tags: ["ann", "bob"] } }],
    ["book.create, PUT B", MANAGERS, { params: { book: SPARE } }],
    ["book.create, PUT B", `${MANAGERS} consume`, { params: { book: `${SPARE}/$group/g` } }],
    ["book.update, PATCH B", MANAGERS, { params: { metadata: { a: 1 } } }],
    ["book.delete, DELETE B", MANAGERS, spare],
    ["book.setAux, PUT B/records/:seq/aux/:name", "whole books append", aux(annSeq)],
    ["book.erase, POST B/erase", MANAGERS, { params: { key: "nobody" } }],
    [TRIM, `${MANAGERS} tags`, { params: { through: annSeq, tag: "ann" } }],
    [TRIM, MANAGERS, { params: { through: bobSeq, tag: "bob" } }],
    [TRIM, MANAGERS, { params: { through: bobSeq } }],
  ];
}

function reads({ bobSeq }: Fixtures): Row[] {
  const OF_BOOK = "read, subscribe, credit, GET B/records, SSE B/records";
  const OF_TENANT = "read, subscribe, GET T/records, SSE T/records";
  const ALL = "ann bob user-1 user-12 user-123";
  // An event stream ends once it has come to `before`.
  const read = (params: Params, shows: string) => ({ params: { before: bobSeq + 1, ...params }, shows });
  const latest = (tags: string[]) => ({ params: { book, tags, latest: true }, shows: tags.join(" ") });
  return [
    [OF_BOOK, `${READERS} tags`, read({ book }, "ann bob")],
    [OF_BOOK, `${READERS} tags`, read({ book, tags: ["ann"] }, "ann")],
    [OF_BOOK, READERS, read({ book, tags: ["ann", "bob"] }, "ann bob")],
    ["read, GET B/records", `${READERS} tags`, read({ book, key: "k", direction: "backward" }, "ann bob")],
    ["read, GET B/records", READERS, { params: { book: `${book}/$queue` } }],
    ["read, GET B/latest", `${READERS} tags`, latest(["ann"])],
    ["read, GET B/latest", `${READERS} tags`, { params: { book, tags: [], latest: true } }],
    ["read, GET B/latest", READERS, latest(["ann", "bob"])],
    [OF_TENANT, TENANT_READERS, read({}, ALL)],
    [OF_TENANT, `${READERS} otherBooks`, read({ tags: ["bob"] }, "bob")],
    ["read, GET T/records", TENANT_READERS, { params: { hidden: true }, shows: `${ALL} library` }],
    ["tenant.count", `${READERS} tags`, { params: { book }, bob: '"count":2', shows: "bob" }],
    ["tenant.count", READERS, { params: { book, tags: ["bob"] } }],
    ["tenant.count", TENANT_READERS, { params: { before: bobSeq + 1 } }],
  ];
}

function appends(): Row[] {
  const APPEND = "append, POST B/records, POST T/records";
  const record = (...tags: string[]) => ({ book, data: 1, tags });
  const append = (records: object[], ...unless: object[]) => ({ params: { records, unless } });
  return [
    [APPEND, "whole books tags append", append([record("ann", "carl")])],
    [APPEND, "whole books append", append([record()])],
    [APPEND, "whole books append", append([record("ann"), record("bob")])],
    ["append, POST T/records", "whole tags append", append([record("ann"), { ...record("ann"), book: "user-1" }])],
    [APPEND, WORKERS, append([record("ann")], { book, tag: "carol", after: 0 })],
    ["append, POST T/records", "whole worker", append([record("ann")], { book: "user-1", tag: "carol", after: 0 })],
  ];
}

function across({ bobSeq }: Fixtures): Row[] {
  const ACROSS = "admin service";
  const read = (params: Params, shows: string) => ({ params: { before: bobSeq + 1, ...params }, shows });
  const onSocket = (tenantPrefix?: string) => ({ tenant: ALL_TENANTS, across: { log: "main", tenantPrefix } });
  const OVER_HTTP = "GET /v1/logs/:log/records, SSE /v1/logs/:log/records";
  const ALL = "acme rival ann bob user-1 user-12 user-123";
  const service = { params: { kind: "group", name: "service" }, query: { book, tenantPrefix: "acme" } };
  return [
    ["all.access", ACROSS],
    ["all.find", ACROSS, { params: { ids: [1, 2, 3] }, shows: "acme rival" }],
    ["all.changes", ACROSS, { params: { after: 0, streams: [{}] }, shows: "acme rival" }],
    ["all.changes", `${ACROSS} -tags`, { params: { after: 0, streams: [{ tags: ["bob"] }] } }],
    ["read, subscribe", ACROSS, read(onSocket(), ALL)],
    ["read, subscribe", `${ACROSS} -outsider`, read(onSocket("acme"), "ann bob")],
    [OVER_HTTP, ACROSS, read({}, ALL)],
    [OVER_HTTP, `${ACROSS} -tags`, read({ tags: ["bob"] }, "bob")],
    [OVER_HTTP, `${ACROSS} -books`, read({ book: "user-1" }, "ann bob")],
    ["GET /v1/services", ACROSS],
    ["GET /v1/services/:kind/:name", `${ACROSS} -outsider -tags`, service],
    ["POST /v1/services/group/:name/rewind", `${ACROSS} -outsider -tags -read`, { ...service, body: { after: 0 } }],
  ];
}

function groups({ consumer }: Fixtures): Row[] {
  const query = { bookPrefix: GROUP_PREFIX };
  const rewind = { params: { name: "kept", after: 0 } };
  return ["group", "processor"]
    .flatMap((noun): Row[] => [
      [`GET B/${noun}s`, `${READERS} tags manage`],
      [`GET T/${noun}s`, `${TENANT_READERS} manage`],
      [`GET B/${noun}s/:name`, READERS, { first: () => consumer(noun, "kept") }],
      [
        `GET T/${noun}s/:name`,
        "whole prefix read consume",
        { query, first: () => consumer(noun, "kept", GROUP_PREFIX) },
      ],
      [`DELETE B/${noun}s/:name`, MANAGERS, { first: () => consumer(noun, "spare") }],
      [`DELETE T/${noun}s/:name`, "whole prefix manage", { query, first: () => consumer(noun, "spare", GROUP_PREFIX) }],
    ])
    .concat([
      ["POST B/groups/:name/rewind", `${WORKERS} consume`, rewind],
      ["POST T/groups/:name/rewind", "whole prefix worker consume", { ...rewind, query }],
    ]);
}

function queues({ making, push, popped, dead }: Fixtures): Row[] {
  const Q = "T/queues/:name";
  const spare = making(`${T}/queues/${SPARE}`, { partitions: 1 });
  const settled = { first: popped, has: '"counted":[true]' };
  return [
    ["GET T/queues", TENANT_READERS],
    [`GET ${Q}`, READERS],
    [`GET ${Q}/dead-letters`, READERS, { first: dead, shows: "library" }],
    [`PUT ${Q}`, "whole books", { params: { name: SPARE, partitions: 1 } }],
    [`DELETE ${Q}`, MANAGERS, { params: { name: SPARE }, first: spare }],
    [`POST ${Q}/messages`, WORKERS, { params: { data: LIBRARY_DATA } }],
    [`POST ${Q}/pops`, WORKERS, { first: push, shows: "library" }],
    [`POST ${Q}/acks, POST ${Q}/nacks, POST ${Q}/extensions, POST ${Q}/releases`, WORKERS, settled],
    [`POST ${Q}/dead-letters/redrive, POST ${Q}/dead-letters/discard`, WORKERS, { first: dead }],
    ...schedules(making, Q, `${T}/queues/${book}`, { data: LIBRARY_DATA }),
  ];
}

function invocations({ making, newId, pending, failed }: Fixtures): Row[] {
  const I = "T/functions/:app/:name/invocations/:id";
  const params = { name: "f" };
  return [
    ["GET T/functions", `${TENANT_READERS} manage`],
    ["GET T/functions/:app/invocations", READERS, { has: "failed-0" }],
    [`GET ${I}`, READERS, { params, first: pending }],
    [`GET ${I}/history`, READERS, { params, first: pending, shows: "library" }],
    [`PUT ${I}, POST ${I}`, WORKERS, { params, first: newId, has: '"created":true' }],
    [`POST ${I}/signals/:signal, POST ${I}/cancel`, WORKERS, { params, first: pending }],
    [`POST ${I}/retry`, WORKERS, { params, first: failed }],
    ...schedules(making, "T/functions/:app", `${T}/functions/${book}`, { function: "f", input: LIBRARY_DATA }),
  ];
}

function schedules(making: Fixtures["making"], owner: string, path: string, job: object): Row[] {
  const body = { cron: "0 0 29 2 *", ...job };
  const first = making(`${path}/schedules/leap`, body);
  return [
    [`GET ${owner}/schedules, GET ${owner}/schedules/:schedule`, READERS, { first, shows: "library" }],
    [`PUT ${owner}/schedules/:schedule`, WORKERS, { body: { ...body, cron: "0 1 29 2 *" } }],
    [`DELETE ${owner}/schedules/:schedule`, WORKERS, { first }],
  ];
}

function streams({ making }: Fixtures): Row[] {
  const at = (path: string, more?: Params) => ({ params: { "*": path, ...more } });
  const spare = making(`${T}/streams/${SPARE_FEED}`, []);
  return [
    ["HEAD T/streams/*", READERS, at(FEED)],
    ["GET T/streams/*", READERS, { ...at(FEED), shows: "library" }],
    ["GET T/streams/*", READERS, { ...at(FEED, { offset: "-1", live: "long-poll" }), shows: "library" }],
    ["SSE T/streams/*", READERS, { ...at(CLOSED, { offset: "-1", live: "sse" }), shows: "library" }],
    ["POST T/streams/*", "whole books append", { ...at(FEED), body: [1] }],
    ["DELETE T/streams/*", MANAGERS, { ...at(SPARE_FEED), first: spare }],
    ["PUT T/streams/*", MANAGERS, { ...at(SPARE_FEED), body: "" }],
    ["PUT T/streams/*", "whole books", { ...at(SPARE_FEED), body: [1] }],
  ];
}
