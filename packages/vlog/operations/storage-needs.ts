import { ByteReader } from "../../wire/bytes.ts";
import type { Quota } from "../../wire/calls.ts";
import type { Overdraft } from "../../wire/frame.ts";
import { hiddenBookHas } from "../../wire/hidden-books.ts";
import { HIDDEN_MARK } from "../../wire/names.ts";
import type { BookRow, TenantRow } from "../index/catalog.ts";
import { DecodedAppends } from "../index/frame-header.ts";
import type { LogIndex } from "../index/log-index.ts";
import { streamKey } from "../index/store/keys.ts";
import { hasTag } from "../index/tag-counts.ts";
import type { Admitted } from "../write/admit.ts";

/** What each append of a frame would add to its tenant's stored bytes and tags. */

const SLICE_TAGS = 256;

const decoded = new DecodedAppends();

/** A tag of one book. */
export interface BookTag {
  book: BookRow;
  tag: string;
}

/** What an append, or a command, would add. */
export interface SpaceNeed {
  bytes: number;
  /** The tags that are not in use yet, by their streams. */
  tags: Map<string, BookTag>;
}

export interface AppendNeed extends SpaceNeed {
  append: number;
  /** Whether it writes only groups' cursors and streams' renewals. */
  isProgress: boolean;
  /** The overdraft that it asks for. That counts only if it writes to nothing but hidden books. */
  overdraft: Overdraft | undefined;
}

/** Each tag may take a search of the index, so it yields between slices of them. */
export function* findNeeds(
  index: LogIndex,
  tenant: TenantRow,
  quota: Quota,
  admitted: Admitted,
): Generator<void, AppendNeed[]> {
  const { header, slots, overdrafts } = admitted;
  decode(header, slots);
  const names = Array.from({ length: decoded.books }, (_, book) => decoded.nameKey(book));
  const isProgress = names.map((name) => hiddenBookHas(name, "holdsProgress"));
  const needs: AppendNeed[] = [];
  // Taken out before the first yield, since other frames will use the decoder meanwhile.
  const tagged: { need: SpaceNeed; name: string; tags: string[] }[] = [];
  for (let append = 0; append < decoded.appends; append++) {
    if (decoded.stubs.has(append)) continue;
    const need: AppendNeed = {
      append,
      bytes: 0,
      tags: new Map(),
      isProgress: true,
      overdraft: overdrafts?.get(append),
    };
    for (let record = decoded.firstRecord[append]!; record < decoded.firstRecord[append + 1]!; record++) {
      const [book, tags] = [decoded.book[record]!, decoded.tags[record]];
      need.bytes += decoded.size[record]!;
      need.isProgress &&= isProgress[book]!;
      if (need.overdraft !== undefined && !names[book]!.includes(HIDDEN_MARK)) need.overdraft = undefined;
      if (tags !== undefined && quota.tags !== undefined) tagged.push({ need, name: names[book]!, tags });
    }
    needs.push(need);
  }
  const isNew = new Map<string, boolean>();
  for (const { need, name, tags } of tagged) {
    const book = index.catalog.bookByKey(tenant.id, name);
    if (book === undefined) continue;
    for (const tag of tags) {
      const stream = streamKey(tenant.id, book.id, tag);
      if (!isNew.has(stream)) {
        isNew.set(stream, !hasTag(index, tenant.id, book, tag));
        if (isNew.size % SLICE_TAGS === 0) yield;
      }
      if (isNew.get(stream)) need.tags.set(stream, { book, tag });
    }
  }
  return needs;
}

function decode(header: Uint8Array, slots: number): void {
  const reader = new ByteReader(header);
  // Skips the tenant, the slots and the length.
  for (let field = 0; field < 3; field++) reader.varint();
  decoded.decode(reader, slots, reader.u8());
}
