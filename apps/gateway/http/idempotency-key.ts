import { checkNameBytes } from "../../../packages/wire/names.ts";

/**
 * Node decodes a header as Latin-1. Its bytes are decoded again as UTF-8, to get the key that the SDK would send. The
 * header's specification puts the key in quotes and most clients do not, so both forms mean the same key.
 */
export function idempotencyKeyOf(header: string | string[] | undefined): string | undefined {
  if (header === undefined) return undefined;
  const quoted = /^"((?:[^"\\]|\\["\\])*)"$/.exec(String(header))?.[1];
  const bytes = Buffer.from(quoted?.replaceAll(/\\(.)/g, "$1") ?? String(header), "latin1");
  checkNameBytes("label", "Idempotency-Key", bytes, 0, bytes.length);
  return bytes.toString();
}
