/*
 * A slot is 64 bytes, so that finding a book costs the processor one miss and makes no string:
 *
 *   u32 tenant, u32 book id (0 once it is forgotten), u8 length of the name (0 in a free slot), the name
 */
import { hashBytes } from "../../wire/partition.ts";

const SLOT_BYTES = 64;
const LENGTH_AT = 8;
const NAME_AT = 9;
const FIRST_SLOTS = 64;
const MOST_SLOTS = 2 ** 18;
const GROWTH = 4;
/** A name lies within this many slots of its hash. A slot is never freed, so a search also ends at a free one. */
const PROBES = 8;

/** Where a name lies in some bytes. */
export interface NameBytes {
  bytes: Uint8Array;
  start: number;
  end: number;
}

/** A bounded cache of living books' ids by their names, for the fold. Longer names than a slot holds are not kept. */
export class BookIds {
  private readonly mostSlots: number;
  private bytes: Uint8Array = new Uint8Array(FIRST_SLOTS * SLOT_BYTES);
  private words: Uint32Array = new Uint32Array(this.bytes.buffer);
  private used: number = 0;

  constructor(mostSlots: number = MOST_SLOTS) {
    this.mostSlots = mostSlots;
  }

  /** 0 if it is not known. */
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

  /** Where the name's slot starts. If it has none, the complement of where the slot that it should take starts. */
  private find(tenant: number, name: NameBytes): number {
    const mask = this.bytes.length - 1;
    const home = Math.imul(hashBytes(name.bytes, name.start, name.end) + tenant, SLOT_BYTES) & mask;
    for (let probe = 0; probe < PROBES; probe++) {
      const at = (home + probe * SLOT_BYTES) & mask;
      if (this.bytes[at + LENGTH_AT] === 0) return ~at;
      if (this.words[at / 4] === tenant && this.spells(at, name)) return at;
    }
    return ~home;
  }

  private spells(at: number, { bytes, start, end }: NameBytes): boolean {
    if (this.bytes[at + LENGTH_AT] !== end - start) return false;
    for (let nth = end - start - 1; nth >= 0; nth--)
      if (this.bytes[at + NAME_AT + nth] !== bytes[start + nth]) return false;
    return true;
  }

  /** The larger table starts empty, since moving every name at once would hold up requests. */
  private growIfCrowded(): void {
    const slots = this.bytes.length / SLOT_BYTES;
    if (2 * this.used < slots || slots >= this.mostSlots) return;
    this.bytes = new Uint8Array(GROWTH * this.bytes.length);
    this.words = new Uint32Array(this.bytes.buffer);
    this.used = 0;
  }
}
