/** What a backup reads of a log: its state, its entries and its batches as they are stored, and what of those lives. */
import type { Fetched } from "../../log/fetcher.ts";
import type { LiveParts } from "../../log/messages.ts";
import type { Trimmed } from "../../log/ports.ts";
import type { BatchRange } from "../../log/state.ts";
import { WeftlogError } from "../../wire/errors.ts";
import { fetchProblem } from "../cache/body-cache.ts";
import { deletedSince, earliestOf } from "../index/erasures.ts";
import { movesUnderWay } from "../index/moves.ts";
import type { OperationContext } from "./context.ts";

const PAGE_BYTES = 1024 * 1024;

export interface BackupState {
  /** Deflated. */
  state: string;
  /** Changes when many more records have died. */
  deathsVersion: number;
  /** The seq of the last erasure that every server has finished. */
  erasedAt: number;
  /** The log time of the first deletion that the erasure which the caller has carried out does not cover. */
  deletedSince: number | undefined;
}

export function backupState({ role: { state, index } }: OperationContext, erasedAt: number): BackupState {
  const { erasures } = index.catalog.facts;
  const asked = { deletedSince: deletedSince(erasures, erasedAt) };
  const { deletedSince: since } = earliestOf([asked, erasures.waiting, ...movesUnderWay(index.catalog)]);
  return {
    state: state.deflate(),
    deathsVersion: index.deathsVersion,
    erasedAt: erasures.finishedAt,
    deletedSince: since,
  };
}

export async function backupEntries(context: OperationContext, from: number): Promise<Uint8Array[]> {
  const found = await context.ask<Uint8Array[] | Trimmed | undefined>((settle) =>
    context.role.metalog.read(from, (entries) => settle(undefined, entries)),
  );
  if (found !== undefined && !Array.isArray(found)) return [];
  if (!found?.length) throw new WeftlogError("unavailable", "the metalog cannot be read now; try again");
  let bytes = 0;
  return found.filter((entry) => (bytes += entry.length) - entry.length < PAGE_BYTES);
}

export async function backupBatches(
  context: OperationContext,
  { segment, from, to }: BatchRange,
): Promise<Uint8Array[]> {
  const fetched = await context.ask<Fetched>((settle) =>
    context.role.fetcher.fetch(segment, { kind: "batches", from, to }, (found) => settle(undefined, found)),
  );
  if (fetched === "dropped") return [];
  if (typeof fetched !== "string") return fetched.items;
  const place = context.role.index.places.ofBatch({ segment, number: from });
  throw WeftlogError.from(fetchProblem(place === undefined ? "unavailable" : fetched, place ?? { first: 0, slots: 0 }));
}

/** What lives in each batch, as of the seq `position`. */
export interface LiveBatches {
  position: number;
  parts: (LiveParts | undefined)[];
}

export async function liveBatches(context: OperationContext, { segment, from, to }: BatchRange): Promise<LiveBatches> {
  const { janitor, index } = context.role;
  const numbers = Array.from({ length: to - from }, (_, at) => from + at);
  return context.ask((settle) =>
    janitor.findLive(segment, numbers, (parts) => settle(undefined, { position: index.position, parts })),
  );
}
