/** Commands are records without a body that change tenants, books and tokens. `apply-command.ts` applies them. */
import type { AuditNote } from "../../wire/audit.ts";
import type { Changes, Merge, Quota, TenantSettings } from "../../wire/calls.ts";
import type { Problem } from "../../wire/errors.ts";
import { MAX_HIDDEN_NAME_BYTES, MAX_NAME_BYTES } from "../../wire/limits.ts";
import type {
  Address,
  BookRow,
  CopiedRow,
  DirectoryRow,
  Move,
  StoredBookSettings,
  TenantRow,
  TokenRow,
} from "./catalog.ts";

/** The first log's service tokens when it was at the position `readAt`. `changedAt` is 0 if it never had one. */
export interface ServiceTokens {
  tokens: TokenRow[];
  changedAt: number;
  /** The first log's `tokensSuspendedAt`. A log that was added after the restore must not revive a token either. */
  suspendedAt?: number | undefined;
  readAt: number;
}

/** If the command changes anything, its `audit` is entered in the audit trail. */
export type Command = CommandTask & { audit?: AuditNote | undefined };

type CommandTask =
  | { type: "register"; name: string; log: number }
  | { type: "unregister"; name: string; id: number }
  /** Lets tokens that name these addresses find the tenant. It also gives out an id, for a move's copy. */
  | { type: "alias"; name: string; aliases: Address[] }
  | { type: "relocate"; name: string; from: number; to: Address }
  | { type: "erase"; sparesTrims?: boolean }
  | { type: "finishErasure"; askedAt: number }
  | { type: "resumeTokens" }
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
  | { type: "importRows"; rows: CopiedRow[] }
  | { type: "endImport" }
  | { type: "freeze"; isFrozen: boolean }
  | { type: "askMove"; to: Move["to"] }
  | {
      type: "stepMove";
      after: number;
      phase: Move["phase"] | "ended";
      copy?: Address | undefined;
      failure?: string | undefined;
    }
  | { type: "beginCopy"; name: string; through: number }
  | { type: "dropCopy" }
  | { type: "eraseRecords"; seqs: number[] }
  | { type: "forgetTag"; book: string; tag: string }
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
  erased?: number;
  newId?: number;
  wasOpened?: boolean;
  /** Set if a deletion has more hidden books to go, or a cascade more tokens. The next command passes it as its `from`. */
  from?: string;
}

/** The fields that each command must have, with their `typeof`. */
const SHAPES: Record<Command["type"], Record<string, string>> = {
  register: { name: "string", log: "number" },
  unregister: { name: "string", id: "number" },
  alias: { name: "string", aliases: "object" },
  relocate: { name: "string", from: "number", to: "object" },
  erase: {},
  finishErasure: { askedAt: "number" },
  resumeTokens: {},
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
  importRows: { rows: "object" },
  endImport: {},
  freeze: { isFrozen: "boolean" },
  askMove: { to: "object" },
  stepMove: { after: "number", phase: "string" },
  beginCopy: { name: "string", through: "number" },
  dropCopy: {},
  eraseRecords: { seqs: "object" },
  forgetTag: { book: "string", tag: "string" },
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
    if (command.type === "eraseRecords" && !command.seqs.every(Number.isSafeInteger)) return undefined;
    if (command.type === "alias" && !command.aliases.every(({ log, id }) => log >= 0 && id >= 0)) return undefined;
    if (command.type === "importRows" && !command.rows.every(({ key }) => key.length <= MAX_HIDDEN_NAME_BYTES))
      return undefined;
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
