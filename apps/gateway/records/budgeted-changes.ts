import type { Answer } from "../../../packages/wire/calls.ts";
import { MAX_CHANGED_TENANTS, MAX_NAME_BYTES } from "../../../packages/wire/limits.ts";
import type { CallRequest } from "../contract/service.ts";
import type { BudgetChain } from "../fairness/byte-budget.ts";
import { type PageSource, SMALL_PAGE_BYTES } from "./budgeted-read.ts";

/** A listed tenant's object and JSON, beside its name. */
const CHANGE_BYTES = 160;
const MOST_BYTES = MAX_CHANGED_TENANTS * (CHANGE_BYTES + MAX_NAME_BYTES);

type Charged = [answer: Answer<"all.changes">, budget: BudgetChain, bytes: number];

/**
 * Reads a page of the feed, and takes its cost from a budget. The caller gives that back once the page has been sent.
 *
 * The call may wait for long, so it reserves nothing. A small page counts as part of its open request, so that a wake-up
 * never waits for room. A large one that finds no room is dropped, and read again once room is reserved.
 */
export async function changesWithinBudget(
  { service, token, replies, signal }: PageSource,
  requests: BudgetChain,
  call: CallRequest<"all.changes">,
): Promise<Charged> {
  const read = async (params: typeof call.params, isReserved: boolean): Promise<Charged | undefined> => {
    const answer = await service.call(token, { name: call.name, params }, { signal, canWait: true });
    const bytes = answer.result.tenants.reduce((sum, { name }) => sum + CHANGE_BYTES + Buffer.byteLength(name), 0);
    const budget = bytes <= SMALL_PAGE_BYTES ? requests : replies;
    if (budget === replies && !isReserved && !replies.hasRoom) return undefined;
    budget.take(bytes);
    return [answer, budget, bytes];
  };
  const charged = await read(call.params, false);
  if (charged !== undefined) return charged;
  await replies.reserve(MOST_BYTES, signal);
  try {
    return (await read({ ...call.params, waitMs: call.params.waitMs && 0 }, true))!;
  } finally {
    replies.give(MOST_BYTES);
  }
}
