import type { Observable } from "rxjs";
import { hasCode, persist } from "../bookkeeping/backoff.ts";
import { abortableObservable } from "../bookkeeping/observable.ts";
import type { Shelf } from "./store-book.ts";
import { Version } from "./versions.ts";

/** Unsubscribing, the signal and closing the client all stop it quietly. */
export function observeKey(shelf: Shelf, key: string, stop: AbortSignal | undefined): Observable<unknown> {
  const stops = [stop, shelf.book.tenant.closing];
  return abortableObservable(
    () => stops,
    (emit, signal) => follow(shelf, key, emit, signal),
  );
}

async function follow(shelf: Shelf, key: string, emit: (value: unknown) => void, signal: AbortSignal): Promise<void> {
  /** The write last shown: 0 for absent, and at first none. */
  let shown: number | undefined;
  const show = (version: Version | undefined): void => {
    const writtenAt = version === undefined || version.isDelete ? 0 : version.writtenAt;
    if (writtenAt !== shown) emit(version?.take());
    shown = writtenAt;
  };
  await persist(signal, () => shelf.ensure());
  for (;;) {
    const { versions, position: after } = await persist(signal, () => shelf.now([key], true));
    show(versions[0]);
    try {
      const records = shelf.book.read({ tag: key, after, follow: true, onTrimmed: "fail", signal });
      for await (const record of records) show(new Version(record));
      return;
    } catch (error) {
      // Compaction has overtaken the subscription, which goes on from the present value.
      if (!hasCode(error, "trimmed")) throw error;
    }
  }
}
