import { hashBytes } from "../../wire/partition.ts";

const SLOT_BYTES = 64;
const LENGTH_AT = 8;
const NAME_AT = 9;
const FIRST_SLOTS = 64;
const MOST_SLOTS = 2 ** 18;
const GROWTH = 4;
/** A name lies within this many slots of its hash. Slots are never freed, so a search can stop at a free one. */
const PROBES = 8;

/** Where a name lies in some bytes. */
export interface NameBytes {
  bytes: Uint8Array;
  start: number;
  end: number;
}

/**
 * A bounded cache of book ids by name, which the fold consults for each book of each frame. It is a hash table in one
 * array, and not an `lru-cache`, so that a lookup makes no string and touches one cache line. A slot is 64 bytes: u32
 * tenant, u32 book id (0 once forgotten), u8 length of the name (0 in a free slot), and the name. Longer names are not
 * cached.
 */
export class BookIds {
  private readonly mostSlots: number;
  private bytes: Uint8Array = new Uint8Array(FIRST_SLOTS * SLOT_BYTES);
  private words: Uint32Array = new Uint32Array(this.bytes.buffer);
  private used: number = 0;

  constructor(mostSlots: number = MOST_SLOTS) {
    this.mostSlots = mostSlots;
  }

  /** Returns 0 on a miss. */
  get(tenant: number, name: NameBytes): number {
    const at = this.find(tenant, name);
    return at < 0 ? 0 : this.words[at / 4 + 1]!;
  }

  set(tenant: number, name: NameBytes, id: number): void {
    const length = name.end - name.start;
    if (length === 0 || length > SLOT_BYTES - NAME_AT) return;
    this.growIfCrowded();
    const found = this.find(tenant, name);
    const at = found < 0 ? ~found : found;
    if (this.bytes[at + LENGTH_AT] === 0) this.used++;
    this.words[at / 4] = tenant;
    this.words[at / 4 + 1] = id;
    this.bytes[at + LENGTH_AT] = length;
    for (let nth = 0; nth < length; nth++) this.bytes[at + NAME_AT + nth] = name.bytes[name.start + nth]!;
  }

  forget(tenant: number, name: string): void {
    const bytes = Buffer.from(name);
    const at = this.find(tenant, { bytes, start: 0, end: bytes.length });
    if (at >= 0) this.words[at / 4 + 1] = 0;
  }

  /** The offset of the name's slot. If it has none, the bitwise complement of the offset of the slot to put it in. */
  private find(tenant: number, name: NameBytes): number {
    const mask = this.bytes.length - 1;
    const home = Math.imul(hashBytes(name.bytes, name.start, name.end) + tenant, SLOT_BYTES) & mask;
    for (let probe = 0; probe < PROBES; probe++) {
      const at = (home + probe * SLOT_BYTES) & mask;
      if (this.bytes[at + LENGTH_AT] === 0) return ~at;
      if (this.words[at / 4] === tenant && this.holdsName(at, name)) return at;
    }
    return ~home;
  }

  private holdsName(at: number, { bytes, start, end }: NameBytes): boolean {
    if (this.bytes[at + LENGTH_AT] !== end - start) return false;
    for (let nth = end - start - 1; nth >= 0; nth--)
      if (this.bytes[at + NAME_AT + nth] !== bytes[start + nth]) return false;
    return true;
  }

  /** The larger table starts empty, since rehashing every name at once would block the event loop. */
  private growIfCrowded(): void {
    const slots = this.bytes.length / SLOT_BYTES;
    if (2 * this.used < slots || slots >= this.mostSlots) return;
    this.bytes = new Uint8Array(GROWTH * this.bytes.length);
    this.words = new Uint32Array(this.bytes.buffer);
    this.used = 0;
  }
}
