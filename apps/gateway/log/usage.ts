import type { TenantRow } from "../../../packages/vlog/contract.ts";
import type { Usage } from "../../../packages/wire/calls.ts";
import type { OpenLog } from "./open-log.ts";

/** Without `countsTags`, `tags` is 0. */
export async function usageOf({ vlog, accounts }: OpenLog, tenant: TenantRow, countsTags: boolean): Promise<Usage> {
  const stored = await vlog.usage(tenant.id, countsTags);
  const account = accounts.ifActive(tenant.id);
  return {
    quota: vlog.quota(tenant),
    storedBytes: stored.storedBytes,
    metadataBytes: stored.metadataBytes,
    books: stored.books,
    tokens: stored.tokens,
    tags: stored.tags,
    producers: stored.producers,
    subscriptions: account?.total("subscriptions") ?? 0,
    waitingBytes: account?.total("waitingBytes") ?? 0,
    appendedRecords: stored.appendedRecords,
    appendedBytes: stored.appendedBytes,
    readBytes: stored.readBytes + (account?.readBytes ?? 0),
  };
}
