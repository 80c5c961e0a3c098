/** What a backup reads of a log: its state, its entries and its batches, as they are stored. */
import type { Fetched } from "../../log/fetcher.ts";
import type { Trimmed } from "../../log/ports.ts";
import type { Params, Result } from "../../wire/calls.ts";
import { WeftlogError } from "../../wire/errors.ts";
import { fetchProblem } from "../cache/body-cache.ts";
import type { OperationContext } from "./context.ts";

const PAGE_BYTES = 1024 * 1024;

export async function backupState(context: OperationContext): Promise<Result<"backup.state">> {
  await context.reach();
  return { state: context.role.state.deflate() };
}

export async function backupEntries(context: OperationContext, from: number): Promise<Result<"backup.entries">> {
  const found = await context.ask<Uint8Array[] | Trimmed | undefined>((settle) =>
    context.role.metalog.read(from, (entries) => settle(undefined, entries)),
  );
  if (found !== undefined && !Array.isArray(found)) return { entries: [] };
  if (!found?.length) throw new WeftlogError("unavailable", "the metalog cannot be read now; try again");
  let bytes = 0;
  return { entries: found.filter((entry) => (bytes += entry.length) - entry.length < PAGE_BYTES).map(base64) };
}

export async function backupBatches(
  context: OperationContext,
  { segment, from, to }: Omit<Params<"backup.batches">, "log">,
): Promise<Result<"backup.batches">> {
  const fetched = await context.ask<Fetched>((settle) =>
    context.role.fetcher.fetch(segment, { kind: "batches", from, to }, (found) => settle(undefined, found)),
  );
  if (fetched === "dropped") return { batches: [] };
  if (typeof fetched !== "string") return { batches: fetched.items.map(base64) };
  const place = context.role.index.places.ofBatch({ segment, number: from });
  throw WeftlogError.from(fetchProblem(place === undefined ? "unavailable" : fetched, place ?? { first: 0, slots: 0 }));
}

function base64(bytes: Uint8Array): string {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("base64");
}
