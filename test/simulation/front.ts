/** What apps/gateway/service does with a request on its way to the role, without tokens and without promises. */
import { hash } from "node:crypto";
import { resolvePlacement } from "../../apps/gateway/service/placements.ts";
import { admit } from "../../packages/vlog/admit.ts";
import { commandPart } from "../../packages/vlog/frame-header.ts";
import type { Command, Effect } from "../../packages/vlog/index/commands.ts";
import type { Judgement } from "../../packages/vlog/index/judge.ts";
import { byteText, streamKey } from "../../packages/vlog/index/keys.ts";
import type { Petition, Ruling } from "../../packages/log/messages.ts";
import type { VirtualLogs } from "../../packages/vlog/virtual-logs.ts";
import type { Placements } from "../../packages/wire/calls.ts";
import type { Problem } from "../../packages/wire/errors.ts";
import type { Page } from "../../packages/wire/page.ts";
import { type AppendRequest, PRODUCER_ID_BYTES, type ReadRequest, type Verdict } from "../../packages/wire/requests.ts";
import type { Process } from "./process.ts";

export const TENANT = 1;

/** Runs in a gateway's process, and replies once. */
export type Request<Answer> = (
  gateway: VirtualLogs,
  reply: (answer: Answer | Problem) => void,
  process: Process,
) => void;
export type Reading = Omit<ReadRequest, "tenant"> & { book: string };

export function append({ frame, producer, idempotencyKey, shard, target }: AppendRequest): Request<Verdict> {
  const digestOf = (data: string | Uint8Array) => hash("sha256", data, "buffer").subarray(0, PRODUCER_ID_BYTES);
  const sender = idempotencyKey ? { id: digestOf(idempotencyKey), number: 0, digest: digestOf(frame) } : producer;
  return (gateway, reply) => {
    const part = admit(frame, { tenant: TENANT, producer: sender });
    const route = { producer: producer && byteText(producer.id), shard: shard ?? target };
    gateway.submit({ tenant: TENANT, ...part, ...route }, (decision) => {
      if ("problem" in decision) return reply(decision.problem);
      const { judgement } = decision as { judgement: Judgement };
      reply({ ...judgement, position: gateway.index.position, placementVersion: gateway.state.shardsVersion });
    });
  };
}

export function command(wanted: Command, tenant: number = TENANT): Request<Effect> {
  return (gateway, reply) =>
    gateway.submit({ tenant, ...commandPart(tenant, wanted) }, (decision) => {
      const effect = "effect" in decision ? decision.effect : (decision as Effect);
      reply(effect.problem ?? effect);
    });
}

export function petition(wanted: Petition): Request<Ruling> {
  const silence: Problem = { code: "outcome_unknown", message: "no orderer answered" };
  return (gateway, reply) => gateway.petitioner.ask(wanted, (ruling) => reply(ruling?.problem ?? ruling ?? silence));
}

export function placements(books: string[]): Request<Placements> {
  return afterReaching(0, books, ({ index, state }, reply) => {
    const rows = books.map((book) => index.catalog.book(TENANT, book));
    const found = rows.map((row) => (row ? (resolvePlacement(state, row) ?? "anywhere") : "missing"));
    reply({ version: state.shardsVersion, fixed: false, placements: found });
  });
}

/** With `waitMs`, a page that would be empty waits for the book to change, and is read again. */
export function read(request: Reading): Request<Page> {
  const position = request.position === undefined ? undefined : Math.max(request.position, request.after ?? 0);
  return afterReaching(position, [request.book], (gateway, reply, process) => {
    const query = { ...request, tenant: TENANT };
    if (!request.waitMs) return gateway.read(query, reply);
    let onChange: (() => void) | undefined;
    let hasChanged = false;
    const wake = () => {
      if (!hasChanged) onChange?.();
      hasChanged = true;
      stop();
    };
    const stream = streamKey(TENANT, gateway.index.catalog.book(TENANT, request.book)!.id);
    const stop = gateway.watchers.watch(TENANT, stream, wake);
    process.after(request.waitMs, wake);
    gateway.read(query, (page) => {
      if ("code" in page || page.count > 0 || hasChanged) reply(page);
      else onChange = () => process.host.soon(() => gateway.read(query, reply));
    });
  });
}

/** A gateway that does not know one of the books catches up, whatever the position. */
function afterReaching<Answer>(position: number | undefined, books: string[], next: Request<Answer>): Request<Answer> {
  return (gateway, reply, process) => {
    const knowsBooks = books.every((book) => gateway.index.catalog.book(TENANT, book));
    gateway.reach(knowsBooks ? position : undefined, (problem) =>
      process.host.soon(() => (problem ? reply(problem) : next(gateway, reply, process))),
    );
  };
}
