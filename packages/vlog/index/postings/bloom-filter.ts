import { countWhile } from "../../../primitives/bisect.ts";
import { hashBytes } from "../../../wire/partition.ts";
import { byteText } from "../store/keys.ts";

/** About 1% of the streams that a run lacks pass its filter. */
const BITS_A_STREAM = 10;
const PROBES = 6;
/** A part's bits are computed in one go, so a part is small enough not to block requests. */
const PART_STREAMS = 4096;
/** Bounds a filter's memory. In a run with more streams, which is rare, the later ones always pass. */
const MAX_PARTS = 2048;

/** Holds the bytes of the stream that is being looked up: two ids, a length and a tag. */
const sought = new Uint8Array(9 + 255);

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

  /** Takes a stream as the first `length` of some bytes. Streams must be added in order, each once. */
  add(stream: Uint8Array, length: number): void {
    if (this.parts.length === MAX_PARTS) return;
    if (this.hashes.push(hashBytes(stream, 0, length) | 0) === PART_STREAMS) this.endPart(stream, length);
  }

  /** Takes the stream that was added last. */
  endPart(stream: Uint8Array, length: number): void {
    if (this.hashes.length === 0) return;
    const bits = new Uint8Array(Math.ceil((this.hashes.length * BITS_A_STREAM) / 8));
    for (const hash of this.hashes) {
      for (let probe = 0; probe < PROBES; probe++) {
        const bit = bitOf(bits, hash, probe);
        bits[bit >>> 3]! |= 1 << (bit & 7);
      }
    }
    this.parts.push({ last: byteText(stream, 0, length), bits });
    this.hashes = [];
  }

  /** Valid only after the final `endPart`. */
  mayHave(stream: string): boolean {
    const { parts } = this;
    const bits = parts[countWhile(parts.length, (index) => parts[index]!.last < stream)]?.bits;
    if (bits === undefined) return parts.length === MAX_PARTS;
    for (let at = 0; at < stream.length; at++) sought[at] = stream.charCodeAt(at);
    const hash = hashBytes(sought, 0, stream.length);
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
