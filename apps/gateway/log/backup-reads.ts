/** What a backup reads of a log: its state, its entries and its batches, as they are stored. */
import { problemOf } from "../../../packages/vlog/cache/body-cache.ts";
import type { Params, Result } from "../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import type { CallRequest } from "../contract/service.ts";
import type { OpenLog } from "./log-handle.ts";

const PAGE_BYTES = 1024 * 1024;

export type CopyCallName = "backup.state" | "backup.entries" | "backup.batches";

export async function copy(log: OpenLog, request: CallRequest<CopyCallName>): Promise<Result<CopyCallName>> {
  log.requireServing();
  if (request.name === "backup.entries") return entries(log, request.params);
  if (request.name === "backup.batches") return batches(log, request.params);
  await log.reach();
  return { state: log.state.deflate() };
}

async function entries(log: OpenLog, { from }: Params<"backup.entries">): Promise<Result<"backup.entries">> {
  const found = await log.readEntries(from);
  if (found !== undefined && !Array.isArray(found)) return { entries: [] };
  if (!found?.length) throw new WeftlogError("unavailable", "the metalog cannot be read now; try again");
  let bytes = 0;
  return { entries: found.filter((entry) => (bytes += entry.length) - entry.length < PAGE_BYTES).map(base64) };
}

async function batches(
  log: OpenLog,
  { segment, from, to }: Params<"backup.batches">,
): Promise<Result<"backup.batches">> {
  const fetched = await log.fetchBatches(segment, from, to);
  if (fetched === "dropped") return { batches: [] };
  if (typeof fetched !== "string") return { batches: fetched.items.map(base64) };
  const place = log.role.index.places.ofBatch({ segment, number: from });
  throw WeftlogError.from(problemOf(place === undefined ? "unavailable" : fetched, place ?? { first: 0, slots: 0 }));
}

function base64(bytes: Uint8Array): string {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("base64");
}
