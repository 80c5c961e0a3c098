/** Every route and socket message against every kind of token. matrix-table.ts says who may do what. */
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { beforeAll, expect, test } from "vitest";
import { CALLS } from "../../apps/gateway/calls/calls.ts";
import { type CallName, effectOf } from "../../packages/wire/calls.ts";
import { CLIENT_TYPES } from "../../packages/wire/socket.ts";
import { newIssuer } from "../../testbed/issuer.ts";
import { describedPaths } from "../http/description.ts";
import { type Gateway, startGateway } from "../http/gateway.ts";
import { MARKERS, seed, stateOf } from "./matrix-fixtures.ts";
import { askerOf, inFull, isRoute, type Outcome } from "./matrix-requests.ts";
import { type Details, rowsOf } from "./matrix-table.ts";
import { type Kind, makeKinds } from "./matrix-tokens.ts";

/** One way of a row. `details` has the params that the row's `first` gave. */
interface Line {
  way: string;
  allowed: string;
  details: Details;
}

let gateway: Gateway;
let kinds: Kind[];
let ask: ReturnType<typeof askerOf>;
const routes = new Set<string>();
const lines: Line[] = [];
const failures: string[] = [];

beforeAll(async () => {
  const issuer = await newIssuer();
  const watch = ({ fastify }) =>
    fastify.addHook("onRoute", ({ method, url }) => [method].flat().forEach((each) => routes.add(`${each} ${url}`)));
  subscribe("fastify.initialization", watch);
  gateway = await startGateway({ jwt: issuer.settings }, "with lanes");
  unsubscribe("fastify.initialization", watch);
  ask = askerOf(gateway.url);
  for (const [ways, allowed, given = {}] of rowsOf(await seed(gateway))) {
    const details = given.scratchTenant ? given : await prepared(given);
    for (const way of ways.split(", ")) lines.push({ way: inFull(way), allowed, details });
  }
  for (const { way, allowed, details } of lines.filter(({ way }) => way.startsWith("GET "))) {
    const head = way.replace("GET", "HEAD");
    if (routes.has(head) && !lines.some((line) => line.way === head)) lines.push({ way: head, allowed, details });
  }
  kinds = await makeKinds(gateway, issuer);
});

async function prepared(details: Details): Promise<Details> {
  return withParams(details, (await details.first?.()) as object | undefined);
}

function withParams(details: Details, params: object | undefined): Details {
  return { ...details, params: { ...details.params, ...params } };
}

function isAmong({ is }: Kind, list: string = ""): boolean {
  const words = list.split(" ");
  const has = (sign: string) => is.some((word) => words.includes(sign + word));
  return list === "anyone" || (has("") && !has("-"));
}

function canAsk(kind: Kind, { way }: Line): boolean {
  return isRoute(way) || (way === "hello" ? !isAmong(kind, "inUrl") : kind.socket !== undefined);
}

function linesFor(kind: Kind, isAllowed: boolean): Line[] {
  const all = lines.filter((line) => canAsk(kind, line) && isAmong(kind, line.allowed) === isAllowed);
  // Whether a token is valid, or may stand in a URL, is decided before the params count. So one row of a way is enough.
  return isAmong(kind, "valid -inUrl") ? all : [...new Map(all.map((line) => [line.way, line])).values()];
}

function isChange({ way, details }: Line): boolean {
  if (way in CALLS) return effectOf(way as CallName, details.params as never) !== "none";
  return /^(append$|PUT|POST|PATCH|DELETE)/.test(way);
}

/** Checks one cell, and gives its outcome. A failure names the cell, and does not stop the others. */
async function check({ way, details }: Line, kind: Kind, status: number | "success"): Promise<Outcome> {
  const outcome = await ask(way, kind, details);
  const { text } = outcome;
  const found = Object.keys(MARKERS).filter((marker) => MARKERS[marker]!.test(text));
  if (details.bob !== undefined && text.includes(details.bob)) found.push("bob");
  const faults = found.filter((marker) => !kind.sees.includes(marker)).map((marker) => `shows ${marker}`);
  if (status === "success" ? outcome.status >= 300 : outcome.status !== status) faults.push(`is not ${status}`);
  else if (isAmong(kind, "valid") && (status === "success" || status === 400) && !way.startsWith("HEAD")) {
    const due = details.shows?.split(" ").filter((marker) => kind.sees.includes(marker)) ?? [];
    faults.push(...due.filter((marker) => !found.includes(marker)).map((marker) => `lacks ${marker}`));
    const needed = details.invalid ?? details.has ?? "";
    if (!text.includes(needed)) faults.push(`lacks ${needed}`);
  }
  if (faults.length > 0) {
    const cell = `${way} ${JSON.stringify(details.params ?? {})} for "${kind.name}"`;
    failures.push(`${cell} ${faults.join(", ")}: ${outcome.status} ${text.slice(0, 200)}`);
  }
  return outcome;
}

function checkAllowed(line: Line, kind: Kind): Promise<Outcome> {
  const { scratchTenant: tenant, invalid } = line.details;
  const details = withParams(line.details, tenant === undefined ? undefined : { tenant });
  return check({ ...line, details }, kind, invalid ? 400 : "success");
}

test("every route, call and type of message has a row, and every row has one of those", async () => {
  const streaming = Object.entries(await describedPaths(gateway))
    .filter(([, { get }]) => get?.responses[200]?.content?.["text/event-stream"])
    .map(([path]) => `SSE ${path.replace("{path}", "*").replaceAll(/\{(\w+)\}/g, ":$1")}`);
  const messages = CLIENT_TYPES.flatMap((type) => (type === "call" ? Object.keys(CALLS) : [type]));
  expect(new Set(lines.map(({ way }) => way))).toEqual(new Set([...routes, ...streaming, ...messages]));
});

test("all others are refused, learn nothing, and change nothing", async () => {
  const before = await stateOf(gateway);
  const refuse = async (kind: Kind) => {
    for (const line of linesFor(kind, false)) {
      const status = isAmong(kind, "invalid") ? 401 : isAmong(kind, line.details.hiddenFrom) ? 404 : 403;
      const outcome = await check(line, kind, status);
      const isOfTenant = isRoute(line.way) ? line.way.includes(":tenant") : "tenant" in (CALLS[line.way]?.params ?? {});
      const isOfRecords = /^(append|read|subscribe)$/.test(line.way) && !line.details.params?.across;
      if (!isAmong(kind, "outsider") || !(isOfTenant || isOfRecords)) continue;
      // An outsider cannot tell whether the tenant exists.
      const ofAbsent = await ask(line.way, kind, withParams(line.details, { tenant: "absent" }));
      expect(outcome, `${line.way} for "${kind.name}"`).toEqual({ ...ofAbsent, hasPosition: false });
    }
  };
  await Promise.all(kinds.map(refuse));
  expect(failures.splice(0)).toEqual([]);
  expect(await stateOf(gateway)).toEqual(before);
});

test("those whom a row allows can read, and see just what they may", async () => {
  const read = async (kind: Kind) => {
    for (const line of linesFor(kind, true)) if (!isChange(line)) await checkAllowed(line, kind);
  };
  await Promise.all(kinds.map(read));
  expect(failures.splice(0)).toEqual([]);
});

test("those whom a row allows can make its change", async () => {
  for (const line of lines.filter(isChange)) {
    const allowed = kinds.filter((kind) => canAsk(kind, line) && isAmong(kind, line.allowed));
    if (line.details.first === undefined) await Promise.all(allowed.map((kind) => checkAllowed(line, kind)));
    else for (const kind of allowed) await checkAllowed({ ...line, details: await prepared(line.details) }, kind);
  }
  expect(failures.splice(0)).toEqual([]);
});
