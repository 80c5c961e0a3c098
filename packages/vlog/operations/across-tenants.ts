/** Reads and the feed of changes across a log's tenants. They take turns as two more tenants would. */
import { andThen, type MaybePromise } from "../../primitives/maybe-promise.ts";
import type { ChangesPage, ListedTenant } from "../../wire/changes.ts";
import { WeftlogError } from "../../wire/errors.ts";
import type { Page } from "../../wire/page.ts";
import { ALL_TENANTS, type ReadRequest } from "../../wire/requests.ts";
import { LOG_READERS } from "../index/catalog.ts";
import { isElsewhere } from "../index/refusals.ts";
import { type FeedQuery, findChanges, listedTenant } from "../read/changes.ts";
import { tenantFilter, workSlice } from "../read/log-tenants.ts";
import { ABANDONED, type OperationContext, type TurnTaker } from "./context.ts";
import { runQuery } from "./read.ts";

const READERS: TurnTaker = { id: LOG_READERS, name: ALL_TENANTS, settings: {} };
/** The feed has a queue of its own, so that a wake-up does not wait behind scans. */
const FEED = "$changes";

export function readAcross(context: OperationContext, request: ReadRequest, signal?: AbortSignal): MaybePromise<Page> {
  const query = { ...request, tenant: LOG_READERS };
  return andThen(context.takeTurn(READERS, false), () =>
    runQuery<Page>(context, READERS, signal, (inTurn, done) => context.role.read(query, inTurn, done)),
  );
}

export async function readChanges(
  context: OperationContext,
  query: FeedQuery,
  signal?: AbortSignal,
): Promise<ChangesPage> {
  const { index, state, weights, meter } = context.role;
  const work = findChanges({ index, head: state, isShared: true }, query);
  for (;;) {
    await context.scheduler.queueUp(FEED);
    if (context.closed || signal?.aborted) throw WeftlogError.from(context.closed ?? ABANDONED);
    const step = meter.run(LOG_READERS, () => workSlice(work, weights.isShared));
    if (step.done) return step.value;
  }
}

export function findTenants({ catalog }: OperationContext, ids: number[], prefix: string | undefined): ListedTenant[] {
  const isWanted = tenantFilter(prefix);
  return [...new Set(ids)].flatMap((id) => {
    const tenant = catalog.tenant(id);
    return tenant !== undefined && !isElsewhere(tenant) && isWanted(tenant) ? [listedTenant(tenant)] : [];
  });
}
