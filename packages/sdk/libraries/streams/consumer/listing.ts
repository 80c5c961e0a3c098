import type { Abortable, Book, Tenant } from "../../../index.ts";
import { checkFields, checkInteger, HIDDEN_MARK } from "../../../internal.ts";
import { unescapeName } from "../../bookkeeping/books.ts";
import { type ConsumerKind, type ControlSettings, settingsOf } from "../../membership/control.ts";
import { checkedSource } from "./input.ts";

/** The name of a group or a processor, and which records it reads. */
export interface Identity {
  name: string;
  /** Absent if it reads a whole tenant. */
  book?: string;
  bookPrefix?: string;
  tags?: string[];
}

export interface GroupInfo extends Identity {
  partitions: number;
  createdAt: string;
  /** The name of its control book, by which lists are sorted. */
  controlBook: string;
}

export interface ListGroupsOptions extends Abortable {
  /** For paging: the `controlBook` of the last item of the previous page. */
  after?: string | undefined;
  limit?: number | undefined;
}

export function identityOf(name: string, { book, bookPrefix, tags }: ControlSettings): Identity {
  return { name, ...(book === undefined ? { bookPrefix: bookPrefix ?? "" } : { book }), ...(tags && { tags }) };
}

/** Lists the groups of a book. Given a tenant, it lists all of the tenant's groups, whatever they read. */
export function listGroups<Data>(
  source: Book<Data, never> | Tenant,
  options: ListGroupsOptions = {},
): AsyncGenerator<GroupInfo, void> {
  return listControls(source, "group", options);
}

/** Lists the processors of a book. Given a tenant, it lists all of the tenant's processors, whatever they read. */
export function listProcessors<Data>(
  source: Book<Data, never> | Tenant,
  options: ListGroupsOptions = {},
): AsyncGenerator<GroupInfo, void> {
  return listControls(source, "processor", options);
}

async function* listControls<Data>(
  source: Book<Data, never> | Tenant,
  kind: ConsumerKind,
  options: ListGroupsOptions,
): AsyncGenerator<GroupInfo, void> {
  checkedSource(source);
  checkFields("options", options, ["after", "limit", "signal"]);
  checkInteger("limit", options.limit, 1);
  const { after, signal } = options;
  const mark = `${HIDDEN_MARK}${kind}/`;
  const [tenant, book] = "tenant" in source ? [source.tenant, source.name] : [source, undefined];
  if ("tenant" in source) await source.get({ signal });
  let left = options.limit ?? Infinity;
  for await (const info of tenant.books({ prefix: book && book + mark, contains: mark, hidden: true, after, signal })) {
    const at = info.name.lastIndexOf(HIDDEN_MARK);
    if (at < 0 || !info.name.startsWith(mark, at) || info.metadata?.format === undefined) continue;
    const settings = settingsOf(info);
    if (book !== undefined && settings.book !== book) continue;
    const identity = identityOf(unescapeName(info.name.slice(at + mark.length)), settings);
    yield { ...identity, partitions: settings.partitions, createdAt: info.createdAt, controlBook: info.name };
    if (--left === 0) return;
  }
}
