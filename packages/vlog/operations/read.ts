/** A read's way from the contract to `read/`, and the wait of a reader who has found nothing. */

import type { MaybePromise } from "../../primitives/maybe-promise.ts";
import type { Count } from "../../wire/calls.ts";
import { type Problem, problemOf } from "../../wire/errors.ts";
import type { Page } from "../../wire/page.ts";
import type { ReadRequest, RecordFilter } from "../../wire/requests.ts";
import type { TenantRow } from "../index/catalog.ts";
import type { LogIndex } from "../index/log-index.ts";
import { streamKey, WHOLE_TENANT } from "../index/store/keys.ts";
import type { IndexQuery } from "../read/page-read.ts";
import type { Pacing } from "../read/posting-scan.ts";
import type { OperationContext } from "./context.ts";

/** Gives the test of whether a record has an auxiliary value of this name. The gateway keeps those values. */
export type AuxFilter = (tenant: number, name: string) => (seq: number) => boolean;

export interface ChangeWait {
  book: string | undefined;
  position: number;
  timeoutMs: number;
}

export function readIndex(
  context: OperationContext,
  hasAux: AuxFilter,
  tenant: TenantRow,
  request: ReadRequest,
  signal: AbortSignal | undefined,
): MaybePromise<Page> {
  return context.ask((settle) => {
    const query: IndexQuery = { ...request, tenant: tenant.id };
    if (request.onlyAux) query.admits = hasAux(tenant.id, request.aux!);
    context.role.read(query, pacing(context, tenant, signal, settle), (page) =>
      "code" in page ? settle(page) : settle(undefined, page),
    );
  });
}

export function countInIndex(
  context: OperationContext,
  tenant: TenantRow,
  filter: RecordFilter,
  signal: AbortSignal | undefined,
): MaybePromise<Count> {
  return context.ask((settle) => {
    context.role.count({ ...filter, tenant: tenant.id }, pacing(context, tenant, signal, settle), (counted) =>
      "code" in counted ? settle(counted) : settle(undefined, counted),
    );
  });
}

/** Each step after the first waits for the tenant's turn. If the caller has left by then, the query fails. */
function pacing(
  context: OperationContext,
  tenant: TenantRow,
  signal: AbortSignal | undefined,
  fail: (problem: Problem) => void,
): Pacing {
  return (step) => void context.nextSlice(tenant, signal).then(step, (error: unknown) => fail(problemOf(error)));
}

export function hasRecordsAfter(index: LogIndex, tenant: number, book: string | undefined, seq: number): boolean {
  return index.postings.last(streamOf(index, tenant, book), seq) > 0;
}

export function waitForChange(
  { role, closed }: OperationContext,
  tenant: number,
  { book, position, timeoutMs }: ChangeWait,
  signal: AbortSignal | undefined,
): Promise<void> {
  // Watchers hear only of what is indexed from now on. What came since the read may hold a match too.
  if (role.index.position > position || closed || signal?.aborted) return Promise.resolve();
  return new Promise((resolve) => {
    const wake = (): void => {
      clearTimeout(timer);
      stopWatching();
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, Math.ceil(timeoutMs));
    const stopWatching = role.watchers.watch(tenant, streamOf(role.index, tenant, book), wake);
    signal?.addEventListener("abort", wake);
  });
}

function streamOf({ catalog }: LogIndex, tenant: number, book: string | undefined): string {
  return streamKey(tenant, (book === undefined ? undefined : catalog.book(tenant, book)?.id) ?? WHOLE_TENANT);
}
