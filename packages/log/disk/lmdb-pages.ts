/*
 * Reads an LMDB file with plain reads. LMDB trusts its pages: on a truncated file or a wrong page number it dies of a
 * signal, and on a damaged page it may end a scan early. So every file is checked here before LMDB maps it.
 *
 * The layout is that of data version 2 on a 64-bit little-endian machine:
 *
 *   page     u64 number, u64 transaction, u16, u16 flags, u16 lower, u16 upper; then a u16 offset for each node
 *   node     u32 size of the value (in a branch, u48 child), u16 flags, u16 size of the key; key; value
 *   a large value's node has instead: u64 first page, u64 transaction, u64 pages. The value follows that page's header.
 *   a list of free pages has i64s: their count, then each a page, 0, or minus the length of the run that follows.
 *   pages 0 and 1 each hold a root for the free pages and one for the data. That of the later transaction counts.
 */
import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import { countWhile } from "../../primitives/bisect.ts";

const HEADER = 24;
const NODE_HEADER = 8;
const [BRANCH, LEAF, META] = [1, 2, 8];
const LARGE = 1;
const MAGIC = 0xbeefc0de;
const VERSION = 2;
const META_AT = { magic: 24, version: 28, pageBytes: 48, freeTree: 48, dataTree: 96, lastPage: 144, transaction: 152 };
const TREE_AT = { flags: 4, depth: 6, entries: 32, root: 40 };
const META_BYTES = 168;
/** LMDB takes the page size of the machine that makes the file. */
const PAGE_SIZES = [4096, 8192, 16_384, 32_768, 65_536];
const USUAL_PAGE_BYTES = 4096;
/** LMDB's cursors hold no more pages than this. */
const MAX_DEPTH = 32;

/** Where one value lies in the file. */
export interface LmdbRow {
  key: Buffer;
  offset: number;
  bytes: number;
}

export interface Inspection {
  /** The first thing found wrong. */
  fault: string | undefined;
  /** Whether every key of the last commit was found. A key's value may still be unreadable. */
  hasAllKeys: boolean;
}

interface Bounds {
  from?: Buffer | undefined;
  to?: Buffer | undefined;
}

export class LmdbPages {
  private readonly descriptor: number;
  private readonly size: number;
  private readonly branches: Set<number> = new Set();
  /** For each page, 1 if the tree uses it. */
  private readonly used: Uint8Array;
  private pageBytes: number = USUAL_PAGE_BYTES;
  private lastPage: number = Infinity;
  private transaction: number = Infinity;
  private fault: string | undefined;
  private hasAllKeys: boolean = true;

  constructor(path: string) {
    this.descriptor = openSync(path, "r");
    this.size = fstatSync(this.descriptor).size;
    this.used = new Uint8Array(Math.ceil(this.size / USUAL_PAGE_BYTES));
  }

  close(): void {
    closeSync(this.descriptor);
  }

  /** Returns fewer bytes if the file ends first. */
  read(offset: number, bytes: number): Buffer {
    const buffer = Buffer.allocUnsafe(Math.max(0, Math.min(bytes, this.size - offset)));
    return buffer.subarray(0, buffer.length === 0 ? 0 : readSync(this.descriptor, buffer, 0, buffer.length, offset));
  }

  /** Checks the structure, and visits in order every row that it can reach. */
  inspect(visit: (row: LmdbRow) => void = () => {}): Inspection {
    const meta = this.newestMeta();
    this.branches.clear();
    if (meta !== undefined) {
      this.lastPage = u64(meta, META_AT.lastPage);
      this.transaction = u64(meta, META_AT.transaction);
      if (!this.walkTree(meta.subarray(META_AT.dataTree), visit, true)) this.hasAllKeys = false;
      const freeLists: LmdbRow[] = [];
      this.walkTree(meta.subarray(META_AT.freeTree), (row) => freeLists.push(row), false);
      if (!freeLists.every((row) => this.areFree(row))) this.note("its list of free pages is damaged");
    }
    return { fault: this.fault, hasAllKeys: this.hasAllKeys };
  }

  /** Looks up one row, and checks only the pages on the way. Damage, or a commit meanwhile, can make it wrong. */
  find(key: Uint8Array): LmdbRow | undefined {
    const tree = this.newestMeta()?.subarray(META_AT.dataTree);
    if (tree === undefined) return undefined;
    let number = u64(tree, TREE_AT.root);
    let row: LmdbRow | undefined;
    for (let depth = Math.min(tree.readUInt16LE(TREE_AT.depth), MAX_DEPTH); depth > 0; depth--) {
      const page = this.read(number * this.pageBytes, this.pageBytes);
      const nodes = this.nodesOf(page, number, depth === 1 ? LEAF : BRANCH) ?? [];
      // A branch's first node stands for all lower keys, whatever its own is.
      const at = nodes[countWhile(nodes.length - 1, (index) => keyAt(page, nodes[index + 1]!).compare(key) <= 0)];
      if (at === undefined) break;
      if (depth > 1) number = page.readUIntLE(at, 6);
      else if (keyAt(page, at).equals(key))
        this.visitLeafNode(page, number, at, keyAt(page, at), (found) => (row = found));
    }
    return row;
  }

  /** Visits the rows of every page that looks like a leaf, newest first. Some may be stale, or of no commit. */
  scavenge(visit: (row: LmdbRow) => void): void {
    const leaves: { number: number; transaction: number }[] = [];
    for (let number = 2; (number + 1) * this.pageBytes <= this.size; number++) {
      const header = this.read(number * this.pageBytes, HEADER);
      if (u64(header, 0) === number && header.readUInt16LE(18) === LEAF)
        leaves.push({ number, transaction: u64(header, 8) });
    }
    this.lastPage = Infinity;
    for (const { number } of leaves.sort((a, b) => b.transaction - a.transaction))
      this.walk(number, 1, {}, visit, false);
  }

  /** Checks that a list of free pages names no page that is in use, which LMDB would overwrite. */
  private areFree({ offset, bytes }: LmdbRow): boolean {
    const list = this.read(offset, bytes);
    const count = list.length < 8 ? Infinity : u64(list, 0);
    if (8 * (count + 1) > list.length) return false;
    for (let at = 1, length = 1; at <= count; at++) {
      const entry = Number(list.readBigInt64LE(8 * at));
      if (entry > 0) {
        const isWithin = entry >= 2 && entry + length - 1 <= this.lastPage;
        if (!isWithin || this.used.subarray(entry, entry + length).includes(1)) return false;
      }
      if (entry !== 0) length = Math.max(1, -entry);
    }
    return true;
  }

  private note(fault: string): undefined {
    this.fault ??= fault;
    return undefined;
  }

  private newestMeta(): Buffer | undefined {
    const first = this.read(0, META_BYTES);
    const stated = pageBytesIn(first);
    // If the first meta page is damaged, look for the second: it lies at an offset equal to its stated page size.
    const found = (): number | undefined =>
      PAGE_SIZES.find((size) => pageBytesIn(this.read(size, META_BYTES)) === size);
    this.pageBytes = PAGE_SIZES.includes(stated) ? stated : (found() ?? USUAL_PAGE_BYTES);
    const metas = [first, this.read(this.pageBytes, META_BYTES)].filter(isMeta);
    metas.sort((a, b) => u64(b, META_AT.transaction) - u64(a, META_AT.transaction));
    if (metas.length === 2 && areTwins(metas[0]!, metas[1]!) && stated === this.pageBytes) return metas[0];
    this.hasAllKeys = false;
    if (this.size === 0) this.note("it is empty");
    else this.note(this.size < 2 * this.pageBytes ? "it is cut short" : "its first pages are damaged");
    return metas[0];
  }

  /** Returns whether it found as many rows as the tree's own count. */
  private walkTree(tree: Buffer, visit: (row: LmdbRow) => void, isSorted: boolean): boolean {
    const depth = tree.readUInt16LE(TREE_AT.depth);
    const isEmpty = depth === 0 && tree.readBigInt64LE(TREE_AT.root) === -1n;
    const rows = isEmpty ? 0 : this.walk(u64(tree, TREE_AT.root), depth, {}, visit, isSorted);
    if (rows !== u64(tree, TREE_AT.entries)) this.note("it has not as many values as it counts");
    return rows === u64(tree, TREE_AT.entries);
  }

  /** Returns how many rows it found. It enters no branch twice, so no damage can make it loop. */
  private walk(
    number: number,
    depth: number,
    bounds: Bounds,
    visit: (row: LmdbRow) => void,
    isSorted: boolean,
  ): number {
    if (depth > MAX_DEPTH || (depth > 1 && this.branches.has(number)))
      return this.note(`page ${number} is damaged`) ?? 0;
    if (depth > 1) this.branches.add(number);
    this.used[number] = 1;
    const page = this.read(number * this.pageBytes, this.pageBytes);
    const nodes = this.nodesOf(page, number, depth === 1 ? LEAF : BRANCH) ?? [];
    const keys = nodes.map((at) => keyAt(page, at));
    if (isSorted && !areInOrder(depth === 1 ? keys : keys.slice(1), bounds)) {
      this.hasAllKeys = false;
      this.note(`page ${number} has keys out of order`);
    }
    return nodes.reduce((rows, at, index) => {
      if (depth === 1) return rows + this.visitLeafNode(page, number, at, keys[index]!, visit);
      const within = { from: index === 0 ? bounds.from : keys[index], to: keys[index + 1] ?? bounds.to };
      return rows + this.walk(page.readUIntLE(at, 6), depth - 1, within, visit, isSorted);
    }, 0);
  }

  private nodesOf(page: Buffer, number: number, kind: number): number[] | undefined {
    if (page.length < this.pageBytes) return this.note(`it is cut short, before page ${number}`);
    const [lower, upper] = [page.readUInt16LE(20), page.readUInt16LE(22)];
    const isPage = number <= this.lastPage && u64(page, 0) === number && page.readUInt16LE(18) === kind;
    if (!isPage || lower === 0 || lower % 2 !== 0 || lower > upper || HEADER + upper > page.length) {
      return this.note(`page ${number} is damaged`);
    }
    // LMDB takes a page of a later transaction for one that it is changing, and writes to it in the read-only map.
    if (u64(page, 8) > this.transaction) this.note(`page ${number} is damaged`);
    const nodes: number[] = [];
    for (let pointer = HEADER; pointer < HEADER + lower; pointer += 2) {
      const at = HEADER + page.readUInt16LE(pointer);
      const keyStart = at + NODE_HEADER;
      const fits =
        at >= HEADER + upper && keyStart <= page.length && keyStart + page.readUInt16LE(at + 6) <= page.length;
      if (fits) nodes.push(at);
      else this.note(`page ${number} is damaged`);
    }
    return nodes;
  }

  private visitLeafNode(page: Buffer, number: number, at: number, key: Buffer, visit: (row: LmdbRow) => void): 1 {
    const [bytes, flags, start] = [page.readUInt32LE(at), page.readUInt16LE(at + 4), at + NODE_HEADER + key.length];
    if (flags > LARGE || start + (flags === LARGE ? 24 : bytes) > page.length) {
      this.note(`page ${number} is damaged`);
    } else if (flags !== LARGE) {
      visit({ key, offset: number * this.pageBytes + start, bytes });
    } else {
      const [first, pages] = [u64(page, start), u64(page, start + 16)];
      this.used.fill(1, first, first + pages);
      const offset = first * this.pageBytes + HEADER;
      if (first + pages - 1 > this.lastPage || HEADER + bytes > pages * this.pageBytes)
        this.note(`page ${number} is damaged`);
      if (offset + bytes > this.size) this.note(`it is cut short, within page ${first}`);
      else visit({ key, offset, bytes });
    }
    return 1;
  }
}

export function withPages<Value>(path: string, use: (pages: LmdbPages) => Value): Value {
  const pages = new LmdbPages(path);
  try {
    return use(pages);
  } finally {
    pages.close();
  }
}

function keyAt(page: Buffer, node: number): Buffer {
  return page.subarray(node + NODE_HEADER, node + NODE_HEADER + page.readUInt16LE(node + 6));
}

function u64(bytes: Buffer, at: number): number {
  return Number(bytes.readBigUInt64LE(at));
}

function isMeta(page: Buffer): boolean {
  if (page.length < META_BYTES || page.readUInt16LE(18) !== META) return false;
  return page.readUInt32LE(META_AT.magic) === MAGIC && page.readUInt32LE(META_AT.version) === VERSION;
}

/** 0 if it is no meta page. */
function pageBytesIn(page: Buffer): number {
  return isMeta(page) ? page.readUInt32LE(META_AT.pageBytes) : 0;
}

/** Commits alternate between the meta pages, and change no setting. A damaged id could revive an older commit. */
function areTwins(newer: Buffer, older: Buffer): boolean {
  const settings = [META_AT.freeTree, META_AT.dataTree].map((at) => [at, at + TREE_AT.flags + 2] as const);
  const transaction = u64(newer, META_AT.transaction);
  const isInTurn = transaction - u64(older, META_AT.transaction) === 1 && transaction % 2 === u64(newer, 0);
  const isSame = ([from, to]: readonly number[]): boolean => newer.subarray(from, to).equals(older.subarray(from, to));
  return (isInTurn || transaction === 0) && settings.every(isSame);
}

function areInOrder(keys: Buffer[], { from, to }: Bounds): boolean {
  if (keys.length === 0) return true;
  const isWithin =
    (from === undefined || from.compare(keys[0]!) <= 0) && (to === undefined || keys.at(-1)!.compare(to) < 0);
  return isWithin && keys.every((key, index) => index === 0 || keys[index - 1]!.compare(key) < 0);
}
