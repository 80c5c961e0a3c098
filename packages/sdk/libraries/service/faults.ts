/** Why a tenant was set aside. An error may quote the tenant's data, so it is kept in the tenant's own book. */
import { type Book, WeftlogError } from "../../index.ts";
import { messageOfError, nameOfError } from "../handlers/error-name.ts";
import { FAULT_TAG } from "../pool/visit.ts";

export interface Fault {
  name: string;
  message: string;
  /** Set if it was an error of Weftlog's, such as `quota_exceeded` or `trimmed`. */
  code?: string;
}

const FAULT_FORMAT = 2;
const MAX_MESSAGE_LENGTH = 1000;
const WRITE_TIMEOUT_MS = 5000;

export function faultOf(error: unknown): Fault {
  const message = messageOfError(error).slice(0, MAX_MESSAGE_LENGTH).toWellFormed();
  return { name: nameOfError(error), message, ...(error instanceof WeftlogError && { code: error.code }) };
}

/** It may fail, as when a quota kept the book from being made. The roster still has the error's code. */
export async function writeFault(book: Book, fault: Fault): Promise<void> {
  const signal = AbortSignal.timeout(WRITE_TIMEOUT_MS);
  if ((await readFault(book, signal))?.message === fault.message) return;
  await book.append({ tags: [FAULT_TAG], data: { format: FAULT_FORMAT, ...fault } }, { overdraft: "upkeep", signal });
}

export async function readFault(book: Book, signal: AbortSignal | undefined): Promise<Fault | undefined> {
  const record = await book.readPrev({ tag: FAULT_TAG, linearizable: true, signal });
  if (record === undefined) return undefined;
  const { name, message, code } = Object(record.data) as Record<string, unknown>;
  return { name: String(name), message: String(message), ...(typeof code === "string" && { code }) };
}
