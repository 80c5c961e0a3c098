/** Commands are records without a body that change tenants, books and tokens. `apply-command.ts` applies them. */
import type { AuditNote } from "../../wire/audit.ts";
import type { Changes, Merge, Quota, TenantSettings } from "../../wire/calls.ts";
import type { Problem } from "../../wire/errors.ts";
import { MAX_HIDDEN_NAME_BYTES, MAX_NAME_BYTES } from "../../wire/limits.ts";
import type { BookRow, DirectoryRow, StoredBookSettings, TenantRow, TokenRow } from "./catalog.ts";

/** The first log's service tokens when it was at the position `readAt`. `changedAt` is 0 if it never had one. */
export interface ServiceTokens {
  tokens: TokenRow[];
  changedAt: number;
  readAt: number;
}

/** If the command changes anything, its `audit` is entered in the audit trail. */
export type Command = CommandTask & { audit?: AuditNote | undefined };

type CommandTask =
  | { type: "register"; name: string; log: number }
  | { type: "unregister"; name: string; id: number }
  | { type: "erase" }
  | { type: "clearAux" }
  | { type: "confirmClock"; ignore: boolean }
  | { type: "setDefaultQuota"; quota: Quota }
  | { type: "countReads"; reads: [tenant: number, bytes: number][] }
  | ({ type: "copyServiceTokens" } & ServiceTokens)
  | { type: "openTenant"; name: string; settings: TenantSettings }
  | { type: "updateTenant"; changes: Changes<TenantSettings>; merge?: Merge | undefined }
  | { type: "closeTenant" }
  | { type: "beginImport"; through: number }
  | { type: "importFloor"; book: string; floor: number; tag?: string | undefined }
  | { type: "endImport" }
  | { type: "createBook"; book: string; settings: StoredBookSettings }
  | { type: "updateBook"; book: string; changes: Changes<StoredBookSettings>; merge?: Merge | undefined }
  | { type: "deleteBook"; book: string; unlessAfter?: number | undefined; from?: string | undefined }
  | { type: "trim"; book: string; through: number; tag?: string | undefined }
  /** `maker` is the id of a stored token that asks. The command fails if that has been revoked meanwhile. */
  | { type: "addToken"; token: Omit<TokenRow, "createdAt">; limit?: number; maker?: string | undefined }
  | { type: "revokeToken"; id: string }
  | { type: "revokeDescendants"; id: string; from?: string | undefined }
  | { type: "expireAudit"; before: number };

export type CommandOf<Type> = Extract<Command, { type: Type }>;

/** What a command did, with the rows as it left them. */
export interface Effect {
  problem?: Problem;
  created?: boolean;
  entry?: DirectoryRow;
  tenant?: TenantRow;
  book?: BookRow;
  token?: TokenRow;
  floor?: number;
  seq?: number;
  /** Set if a deletion has more hidden books to go, or a cascade more tokens. The next command passes it as its `from`. */
  from?: string;
}

/** The fields that each command must have, with their `typeof`. */
const SHAPES: Record<Command["type"], Record<string, string>> = {
  register: { name: "string", log: "number" },
  unregister: { name: "string", id: "number" },
  erase: {},
  clearAux: {},
  confirmClock: { ignore: "boolean" },
  setDefaultQuota: { quota: "object" },
  countReads: { reads: "object" },
  copyServiceTokens: { tokens: "object", changedAt: "number", readAt: "number" },
  openTenant: { name: "string", settings: "object" },
  updateTenant: { changes: "object" },
  closeTenant: {},
  beginImport: { through: "number" },
  importFloor: { book: "string", floor: "number" },
  endImport: {},
  createBook: { book: "string", settings: "object" },
  updateBook: { book: "string", changes: "object" },
  deleteBook: { book: "string" },
  trim: { book: "string", through: "number" },
  addToken: { token: "object" },
  revokeToken: { id: "string" },
  revokeDescendants: { id: "string" },
  expireAudit: { before: "number" },
};

/** Returns `undefined` for a malformed command. It never throws, since that would stop every replay of the log. */
export function parseCommand(json: string): Command | undefined {
  try {
    const command = JSON.parse(json) as Command & Record<string, unknown>;
    if (typeof command.type !== "string" || !Object.hasOwn(SHAPES, command.type)) return undefined;
    const hasShape = Object.entries(SHAPES[command.type]).every(([field, kind]) => {
      const value = command[field];
      return kind === "string" ? fitsKey(value, MAX_HIDDEN_NAME_BYTES) : value !== null && typeof value === kind;
    });
    if ("tag" in command && command.tag !== undefined && !fitsKey(command.tag, MAX_NAME_BYTES)) return undefined;
    if (command.type === "addToken" && !fitsKey(command.token.id, MAX_NAME_BYTES)) return undefined;
    if (command.type === "addToken" && command.maker !== undefined && !fitsKey(command.maker, MAX_NAME_BYTES))
      return undefined;
    if (command.type === "copyServiceTokens" && !command.tokens.every(({ id }) => fitsKey(id, MAX_NAME_BYTES)))
      return undefined;
    if (command.type === "revokeDescendants" && command.from && !fitsKey(command.from, MAX_HIDDEN_NAME_BYTES))
      return undefined;
    if (command.type === "expireAudit" && !(Number.isSafeInteger(command.before) && command.before > 0))
      return undefined;
    if (command.type === "countReads" && !command.reads.every(isCountOfReads)) return undefined;
    return hasShape ? command : undefined;
  } catch {
    return undefined;
  }
}

function isCountOfReads([tenant, bytes]: [number, number]): boolean {
  return Number.isSafeInteger(tenant) && Number.isSafeInteger(bytes) && bytes >= 0;
}

/** Whether a text may go into a key. The store throws on a key that is too long, and would on every replay. */
export function fitsKey(text: unknown, maxBytes: number): boolean {
  return typeof text === "string" && text !== "" && Buffer.byteLength(text) <= maxBytes;
}
