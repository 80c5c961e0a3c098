import { countWhile } from "../../../primitives/bisect.ts";

/** About 1% of the streams that a run lacks pass its filter. */
const BITS_A_STREAM = 10;
const PROBES = 6;
/** A part's bits are computed in one go, so a part is small enough not to block requests. */
const PART_STREAMS = 4096;
/** Bounds a filter's memory. In a run with more streams, which is rare, the later ones always pass. */
const MAX_PARTS = 2048;

interface Part {
  /** The last stream in this part. */
  last: string;
  bits: Uint8Array;
}

/**
 * A Bloom filter of a run's streams, which lets a search skip a run that lacks its stream. It is built as the run is
 * written and is never stored, so after a restart the older runs have none until they are merged.
 */
export class BloomFilter {
  private readonly parts: Part[] = [];
  private hashes: number[] = [];
  private last: string = "";

  /** Streams must be added in order, and may repeat. */
  add(stream: string): void {
    if (stream === this.last || this.parts.length === MAX_PARTS) return;
    this.last = stream;
    if (this.hashes.push(hashStream(stream)) === PART_STREAMS) this.endPart();
  }

  endPart(): void {
    if (this.hashes.length === 0) return;
    const bits = new Uint8Array(Math.ceil((this.hashes.length * BITS_A_STREAM) / 8));
    for (const hash of this.hashes) {
      for (let probe = 0; probe < PROBES; probe++) {
        const bit = bitOf(bits, hash, probe);
        bits[bit >>> 3]! |= 1 << (bit & 7);
      }
    }
    this.parts.push({ last: this.last, bits });
    this.hashes = [];
  }

  /** Valid only after the final `endPart`. */
  mayHave(stream: string): boolean {
    const { parts } = this;
    const bits = parts[countWhile(parts.length, (index) => parts[index]!.last < stream)]?.bits;
    if (bits === undefined) return parts.length === MAX_PARTS;
    const hash = hashStream(stream);
    for (let probe = 0; probe < PROBES; probe++) {
      const bit = bitOf(bits, hash, probe);
      if ((bits[bit >>> 3]! & (1 << (bit & 7))) === 0) return false;
    }
    return true;
  }
}

function bitOf(bits: Uint8Array, hash: number, probe: number): number {
  const stride = (hash >>> 17) | (hash << 15);
  return ((hash + Math.imul(probe, stride)) >>> 2) % (8 * bits.length);
}

/** FNV-1a with a final mix, since streams differ mostly in their last bytes. */
function hashStream(stream: string): number {
  let hash = 0x811c9dc5;
  for (let at = 0; at < stream.length; at++) hash = Math.imul(hash ^ stream.charCodeAt(at), 0x01000193);
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  return hash ^ (hash >>> 13);
}
