/** What a caller can do to a pending invocation. Each is one append to its journal, with a message that wakes it. */
import { hasCode, type TenantRecord } from "../../../internal.ts";
import type { App } from "../core/app.ts";
import { CallLog, callLogOf } from "../core/call-log.ts";
import { endOf } from "../core/end.ts";
import { CANCELLED } from "../core/failure.ts";
import { appendUnless, findHead, type Head, itemOf, readJournal, requireHead, wrongState } from "../core/lookup.ts";
import { type BeginEntry, cancelTag, operationKey, type SignalEntry } from "../core/records.ts";
import { cannotCleanUp } from "./standing.ts";

/** How many children are cancelled at once. */
const CHILDREN_AT_ONCE = 16;

export async function sendSignal(
  app: App,
  id: string,
  { name, value, key }: Pick<SignalEntry, "name" | "value" | "key">,
  signal: AbortSignal | undefined,
): Promise<void> {
  for (;;) {
    const head = await requireHead(app, id, signal);
    const { entry } = head;
    if (entry.type === "end") {
      // The first signal with this key may be what let the invocation end.
      const { entries } = key === undefined ? { entries: [] } : await readJournal(app, entry.run, 0, signal);
      if (entries.some(({ entry: old }) => old.type === "signal" && old.name === name && old.key === key)) return;
      throw wrongState(entry, "only a pending one takes signals");
    }
    const record = app.record({ type: "signal", id, run: entry.run, name, value, key });
    if (await appendUnless(app, [record, await app.wake(entry)], [head.unchanged], { signal })) return;
  }
}

/**
 * Asks for the cancellation of an invocation and of its children. A worker then lets its function clean up. It is ended
 * here if no code can do that, or with `force`.
 */
export async function cancelInvocation(
  app: App,
  head: Head,
  force: boolean,
  signal: AbortSignal | undefined,
): Promise<void> {
  const { id, run } = head.entry;
  const request = app.record({ type: "cancel", id, run });
  if (!(await whilePending(app, head, [request, await app.wake(head.entry)], signal))) return;
  let endsNow = force;
  try {
    const log = callLogOf((await readJournal(app, run, 0, signal)).entries);
    // After the interrupt, any children are part of the clean-up.
    if (force || log.cancellation === "asked") await cancelChildren(app, log, force, signal);
    // A worker that takes the invocation from now on sees the request. So one that has not begun it never will.
    endsNow ||= await cannotCleanUp(app, head, signal);
  } catch (error) {
    // The journal is more than a gateway reads for one HTTP request. The request is durable, so a worker does the rest.
    if (force || !hasCode(error, "too_large")) throw error;
  }
  if (!endsNow) return;
  const { entry, records } = await endOf(app, head.entry, { error: CANCELLED, isCancelled: true });
  // A running worker subscribes to `cancel` records and not to ends, so the request goes with the end to alert it.
  await whilePending(app, head, [request, app.record(entry), ...records], signal);
}

export async function cancelChildren(
  app: App,
  { begun, failedChildren }: CallLog,
  force: boolean,
  signal: AbortSignal | undefined,
): Promise<void> {
  const children = [...begun.values(), ...(force ? failedChildren.values() : [])].filter(
    ({ kind }) => kind === "invoke",
  );
  const cancel = async ({ run, n }: BeginEntry): Promise<void> => {
    const head = await findHead(app, operationKey(run, n), signal);
    if (head === undefined || head.entry.type === "end") return;
    if (force || !(await isAsked(app, head, signal))) await cancelInvocation(app, head, force, signal);
  };
  while (children.length > 0) await Promise.all(children.splice(0, CHILDREN_AT_ONCE).map(cancel));
}

/** The worker of each ancestor cancels its children. This check keeps them from all walking the same descendants. */
async function isAsked({ book }: App, head: Head, signal: AbortSignal | undefined): Promise<boolean> {
  const request = await book.readPrev({ tag: cancelTag(head.entry.run), signal });
  return request !== undefined && itemOf(request).seq >= head.seq;
}

/** Appends the records unless the invocation has ended. */
async function whilePending(
  app: App,
  first: Head,
  records: TenantRecord[],
  signal: AbortSignal | undefined,
): Promise<boolean> {
  let head: Head | undefined = first;
  while (head?.entry.run === first.entry.run && head.entry.type !== "end") {
    if (await appendUnless(app, records, [head.unchanged], { overdraft: "drain", signal })) return true;
    head = await findHead(app, first.entry.id, signal);
  }
  return false;
}
