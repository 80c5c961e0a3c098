/** What it costs a gateway to run one of the SDK's libraries in its own process. */
import { PARSED_ITEM_BYTES } from "./request-cost.ts";

/** Long enough to outlast the seal of a segment. Longer retries are left to the caller, who can try another gateway. */
export const RETRY_MS: number = 2000;
/** The memory of a client, its connection and a library's handle. */
export const CLIENT_BYTES: number = 48 * 1024;
const [COMMA, OPEN_ARRAY, OPEN_OBJECT] = [0x2c, 0x5b, 0x7b];

/** An upper bound on the memory of this JSON once parsed. It also counts commas and brackets inside strings. */
export function parsedBytesOf(json: Uint8Array): number {
  let items = 0;
  // Until V8 has optimised this function, `for...of` takes five times as long.
  for (let at = 0; at < json.length; at++) {
    const byte = json[at];
    if (byte === COMMA || byte === OPEN_ARRAY || byte === OPEN_OBJECT) items++;
  }
  return json.length + PARSED_ITEM_BYTES * items;
}
