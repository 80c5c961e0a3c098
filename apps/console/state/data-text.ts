/** A record's data as text. */
import type { StoredRecord } from "./record-page.ts";

const DUMP_LINE_BYTES = 16;
/** Deeper levels get no more indentation, which could otherwise make the text a hundred times as long. */
const MAX_INDENTS = 16;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\[\s*\]|\{\s*\}|[[\]{},:]|[^\s"[\]{},:]+/gs;

/** JSON as it was written, and bytes in hexadecimal. */
export function dataText({ data, isBinary }: Pick<StoredRecord, "data" | "isBinary">): string {
  // In stream mode the decoder leaves out a character that a cut has split.
  return isBinary ? hexOf(data) : new TextDecoder().decode(data, { stream: true });
}

function hexOf(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
}

/** Lines of an offset, bytes in hexadecimal, and those bytes as ASCII. */
export function hexDump(bytes: Uint8Array): string {
  const lines: string[] = [];
  for (let at = 0; at < bytes.length; at += DUMP_LINE_BYTES) {
    const line = bytes.subarray(at, at + DUMP_LINE_BYTES);
    const ascii = String.fromCharCode(...line).replace(/[^ -~]/g, ".");
    lines.push(`${at.toString(16).padStart(6, "0")}  ${hexOf(line).padEnd(3 * DUMP_LINE_BYTES)} ${ascii}`);
  }
  return lines.join("\n");
}

/** Changes only the white space of valid JSON, so every digit, repeated field and escape stays as it is. */
export function indented(json: string): string {
  let depth = 0;
  const newLine = (): string => `\n${"  ".repeat(Math.min(depth, MAX_INDENTS))}`;
  const tokens = Array.from(json.matchAll(JSON_TOKEN), ([token]) => {
    const isOpening = token === "[" || token === "{";
    const isClosing = token === "]" || token === "}";
    depth += Number(isOpening) - Number(isClosing);
    if (isOpening || token === ",") return token + newLine();
    if (isClosing) return newLine() + token;
    return token === ":" ? ": " : token;
  });
  return tokens.join("");
}
