import type { Observable } from "rxjs";
import { abortableObservable, hasCode, outsideTrace } from "../../internal.ts";
import { retryOutages } from "../bookkeeping/retry.ts";
import type { StoreBook } from "./store-book.ts";
import { KeyVersion } from "./versions.ts";

/** Unsubscribing, the signal and closing the client all stop it quietly. */
export function observeKey(storeBook: StoreBook, key: string, stop: AbortSignal | undefined): Observable<unknown> {
  const stops = (): (AbortSignal | undefined)[] => [stop, storeBook.book.tenant.closing];
  return abortableObservable(stops, async (subscriber, signal) => {
    /** The seq of the write that was last emitted, or 0 if the key was absent. It is unset until the first. */
    let shown: number | undefined;
    const show = (version: KeyVersion | undefined): void => {
      const writtenAt = version === undefined || version.isDelete ? 0 : version.writtenAt;
      if (writtenAt !== shown && !signal.aborted) subscriber.next(version?.take());
      shown = writtenAt;
    };
    await retryOutages(signal, () => storeBook.ensure());
    for (;;) {
      const { versions, position: after } = await retryOutages(signal, () =>
        outsideTrace(() => storeBook.now([key], true)),
      );
      show(versions[0]);
      try {
        const records = storeBook.book.read({ tag: key, after, follow: true, onTrimmed: "fail", signal });
        for await (const record of records) show(new KeyVersion(record));
        return;
      } catch (error) {
        // Compaction has overtaken the subscription, so start again from the present value.
        if (!hasCode(error, "trimmed")) throw error;
      }
    }
  });
}
