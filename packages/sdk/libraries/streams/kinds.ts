/**
 * One table for groups and processors, for the gateway's routes and the CLI's commands. They import it lazily, since it
 * loads RxJS and the SDK.
 */
import type { Book, Tenant } from "../../index.ts";
import { type ConsumerGroup, consumerGroup, listGroups, listProcessors, processor } from "./index.ts";

interface GroupKind<Handle = Pick<ConsumerGroup, "describe" | "delete">> {
  list: typeof listGroups;
  handle(source: Book | Tenant, name: string, options: { bookPrefix?: string | undefined }): Handle;
}

export const GROUP_KINDS: { group: GroupKind<ConsumerGroup>; processor: GroupKind } = {
  group: { list: listGroups, handle: consumerGroup },
  processor: { list: listProcessors, handle: processor },
};

export type Noun = keyof typeof GROUP_KINDS;
