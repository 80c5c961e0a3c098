/** A read's way from the contract to `read/`, and the wait of a reader who has found nothing. */

import type { MaybePromise } from "../../primitives/maybe-promise.ts";
import type { Count } from "../../wire/calls.ts";
import { type Problem, problemOf } from "../../wire/errors.ts";
import type { Page } from "../../wire/page.ts";
import type { LogIndex } from "../index/log-index.ts";
import { keyOfName, SOME_TAG, streamKey, WHOLE_TENANT } from "../index/store/keys.ts";
import type { Pacing, WaitListener } from "../read/posting-scan.ts";
import type { OperationContext, TurnTaker } from "./context.ts";

export interface ChangeWait {
  book: string | undefined;
  /** Only a record with one of these, in any book, ends the wait. So a book's other readers cost nothing. */
  tags?: string[] | undefined;
  position: number;
  timeoutMs: number;
}

/** Runs a read or a count. Each step after the first waits for the tenant's turn, and fails if the caller has left. */
export function runQuery<Found extends Page | Count>(
  context: OperationContext,
  tenant: TurnTaker,
  signal: AbortSignal | undefined,
  start: (inTurn: Pacing, done: (found: Found | Problem) => void) => void,
  onWait?: WaitListener,
): MaybePromise<Found> {
  return context.ask((settle) =>
    start(
      (step) => {
        const sinceMs = onWait ? performance.now() : 0;
        const resume = onWait ? (): void => (onWait("turn", sinceMs), step()) : step;
        context.nextSlice(tenant, signal).then(resume, (error: unknown) => settle(problemOf(error)));
      },
      (found) => ("code" in found ? settle(found) : settle(undefined, found)),
    ),
  );
}

export function hasRecordsAfter(index: LogIndex, tenant: number, book: string | undefined, seq: number): boolean {
  return index.postings.last(streamOf(index, tenant, book), seq) > 0;
}

export function waitForChange(
  { role, closed }: OperationContext,
  tenant: number,
  { book, tags, position, timeoutMs }: ChangeWait,
  signal: AbortSignal | undefined,
): Promise<void> {
  // Watchers hear only of what is indexed from now on. What came since the read may hold a match too.
  if (role.index.position > position || closed || signal?.aborted) return Promise.resolve();
  return new Promise((resolve) => {
    const wake = (): void => {
      clearTimeout(timer);
      for (const stop of stops) stop();
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, Math.ceil(timeoutMs));
    const streams = tags
      ? [SOME_TAG, ...tags.map((tag) => streamKey(tenant, WHOLE_TENANT, keyOfName(tag)))]
      : [streamOf(role.index, tenant, book)];
    const stops = streams.map((stream) => role.watchers.watch(tenant, stream, wake));
    signal?.addEventListener("abort", wake);
  });
}

function streamOf({ catalog }: LogIndex, tenant: number, book: string | undefined): string {
  return streamKey(tenant, (book === undefined ? undefined : catalog.book(tenant, book)?.id) ?? WHOLE_TENANT);
}
