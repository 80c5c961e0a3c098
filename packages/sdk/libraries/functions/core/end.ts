import type { TenantRecord } from "../../../internal.ts";
import type { App } from "./app.ts";
import { type EndEntry, type EndOutcome, headerOf, type InvocationHeader } from "./records.ts";

/** A child's result goes to its parent's journal in the same append as its end, so no trim can lose it. */
export async function endOf(
  app: App,
  header: InvocationHeader,
  outcome: EndOutcome,
): Promise<{ entry: EndEntry; records: TenantRecord[] }> {
  const entry: EndEntry = { type: "end", ...headerOf(header), ...outcome };
  if (header.parent === undefined) return { entry, records: [] };
  const { id, run, n } = header.parent;
  const { value, error } = outcome;
  const result = app.record({ type: "result", id, run, n, kind: "invoke", name: header.function, value, error });
  return { entry, records: [result, await app.wake(header.parent)] };
}
