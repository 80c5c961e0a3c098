import { HIDDEN_MARK } from "./names.ts";

/** How a server treats a hidden book. Servers ask for one of these properties, and know no library by name. */
interface HiddenBookProperties {
  /** It records how far readers have got. A tenant at its storage quota may still write it, or could never drain. */
  holdsProgress?: true;
  /** A token with the `consume` scope may create it, append to it and trim it. */
  isOpenToConsumers?: true;
  /** A token that may read and append may also trim it, since it can already finish or delete all that it holds. */
  isTrimmedByWriters?: true;
  /** Its metadata lists the tags that a reader follows. The index remembers what trims take from those tags. */
  listsTags?: true;
  /** It says when the book that it belongs to expires. Changing it needs the right to delete that book. */
  holdsExpiry?: true;
  /** A record in it that carries `REWIND_TAG` is entered in the audit trail. */
  takesRewinds?: true;
  /** Its records have the keys that users gave them, so erasing a key across the tenant reaches them. */
  holdsMessages?: true;
}

/**
 * The kinds of hidden books. `suffix` is matched against a name from its first `/$` on, and a book has the properties
 * of every row that matches. A row that grants something is anchored with `^`, or the name `jobs/$queue/$group/x`
 * would open a queue's books to consumers.
 */
const KINDS: readonly (HiddenBookProperties & { suffix: RegExp })[] = [
  { suffix: /^\/\$group\//, holdsProgress: true, isOpenToConsumers: true },
  { suffix: /^\/\$processor\//, isOpenToConsumers: true },
  { suffix: /^\/\$(?:queue|store|functions)(?:\/|$)/, isTrimmedByWriters: true },
  { suffix: /^\/\$queue$/, holdsMessages: true },
  { suffix: /^\/\$stream$/, holdsProgress: true },
  // The control book of a group or processor, and the state of a Durable Stream. Either may belong to a hidden book.
  { suffix: /\/\$(?:group|processor)\/[^$]+$/, listsTags: true },
  { suffix: /\/\$group\/[^$]+$/, takesRewinds: true },
  { suffix: /\/\$stream$/, holdsExpiry: true },
];

/** Whether the book of this name is hidden and has the property. `book` may also be the name's UTF-8, as Latin-1. */
export function hiddenBookHas(book: string, property: keyof HiddenBookProperties): boolean {
  const mark = book.indexOf(HIDDEN_MARK);
  return mark >= 0 && KINDS.some((kind) => kind[property] && kind.suffix.test(book.slice(mark)));
}
