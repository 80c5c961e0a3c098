import type { AuditEvent } from "../../wire/audit.ts";
import type {
  Access,
  BookInfo,
  Erased,
  Selector,
  TenantChanges,
  TenantInfo,
  TenantSettings,
  Usage,
} from "../../wire/calls.ts";
import { invalid, WeftlogError } from "../../wire/errors.ts";
import type { Appended } from "../append/core/outgoing.ts";
import { checkFields } from "../internal/checks.ts";
import {
  type Abortable,
  type AppendOptions,
  type Consistency,
  CONSISTENCY_FIELDS,
  type ListOptions,
  signalOf,
} from "../model/options.ts";
import type { NewRecord } from "../model/records.ts";
import type { Session } from "../session/session.ts";
import { type AuditOptions, listAudit } from "./audit.ts";
import { Book, type BookOptions, checkBook } from "./book.ts";
import { listAll } from "./lists.ts";
import { Readable } from "./readable.ts";
import { Tokens } from "./tokens.ts";

export type TenantRecord = NewRecord & { book: string };

/** A handle on a tenant. Its reads and appends span its books. Creating the handle sends no request. */
export class Tenant extends Readable<unknown> {
  readonly name: string;
  readonly tokens: Tokens;

  constructor(session: Session, name: string) {
    super(session, { tenant: name, book: undefined, codec: undefined });
    this.name = name;
    this.tokens = new Tokens(session, name);
  }

  /** Aborted when the client's `close` is called. */
  get closing(): AbortSignal {
    return this.session.closeHooks.signal;
  }

  /**
   * Makes the client's `close` run `hook` and wait for it, for 10 seconds at most. The client keeps working until then,
   * so the hook can still append. Returns a function that removes the hook.
   */
  beforeClose(hook: () => unknown): () => void {
    if (typeof hook !== "function") throw invalid("hook", "must be a function");
    this.session.checkOpen();
    return this.session.closeHooks.add(hook);
  }

  /** Passes an error of background work, which no call could throw, to the client's `onWarning`. */
  warn({ code, message, details, cause }: WeftlogError): void {
    const warning = new WeftlogError(code, `tenant ${JSON.stringify(this.name)}: ${message}`, details, { cause });
    // In a microtask, so that a listener that throws cannot break the code that called `warn`.
    queueMicrotask(() => this.session.onWarning(warning));
  }

  /** What the client's token may do in this tenant. */
  async access(options: Abortable = {}): Promise<Access> {
    return this.session.call("tenant.access", { tenant: this.name }, signalOf(options));
  }

  book<Data = unknown, Input = Data>(name: string, options: BookOptions<Data, Input> = {}): Book<Data, Input> {
    checkBook(name, options);
    return new Book(this.session, this, name, options);
  }

  /** Creates the tenant unless it exists. An existing tenant keeps its settings. */
  async create(
    options: TenantSettings & { log?: string | undefined } & Abortable = {},
  ): Promise<TenantInfo & { created: boolean }> {
    checkFields("options", options, ["log", "retention", "weight", "quota", "signal"]);
    const { signal, ...settings } = options;
    return this.session.call("tenant.create", { ...settings, tenant: this.name }, signal);
  }

  async get(options: Abortable = {}): Promise<TenantInfo> {
    return this.session.call("tenant.get", { tenant: this.name }, signalOf(options));
  }

  /** What the tenant uses, and the quota in force. */
  async usage(options: Abortable = {}): Promise<Usage> {
    return this.session.call("tenant.usage", { tenant: this.name }, signalOf(options));
  }

  /** Who changed what in this tenant, newest first. It needs the `manage` scope over the whole tenant. */
  audit(options: AuditOptions = {}): AsyncGenerator<AuditEvent, void> {
    return listAudit(options, (query) =>
      this.session.call("audit.ofTenant", { ...query, tenant: this.name }, options.signal),
    );
  }

  /** A field that is given replaces the old value whole; `null` removes it. `merge` changes single limits. */
  async update(options: TenantChanges & Abortable): Promise<TenantInfo> {
    checkFields("options", options, ["retention", "weight", "quota", "merge", "signal"]);
    const { signal, ...changes } = options;
    return this.session.call("tenant.update", { ...changes, tenant: this.name }, signal);
  }

  async delete(options: Abortable = {}): Promise<void> {
    checkFields("options", options, ["signal"]);
    try {
      await this.session.call("tenant.delete", { tenant: this.name }, options.signal);
    } finally {
      // A new tenant of this name may be on another log, where these would be wrong.
      this.session.positions.forget(this.name);
      this.session.appender.forgetPlacement(this.name);
    }
  }

  /** Removes the records with a tag or a key from every read of every book. By key it also reaches queues' messages. */
  async erase(options: Omit<Selector, "seqs"> & Abortable): Promise<Erased> {
    checkFields("options", options, ["tag", "key", "signal"]);
    const { signal, ...selector } = options;
    return this.session.call("tenant.erase", { ...selector, tenant: this.name }, signal);
  }

  /** Moves the tenant to another log while it is in use, and resolves once that log serves it. For the admin. */
  async move(options: { log: string } & Abortable): Promise<TenantInfo> {
    checkFields("options", options, ["log", "signal"]);
    return this.session.call("tenant.move", { log: options.log, tenant: this.name }, options.signal);
  }

  /** Drops all the tenant's auxiliary data, on every gateway. */
  async clearAux(options: Abortable = {}): Promise<void> {
    await this.session.call("tenant.clearAux", { tenant: this.name }, signalOf(options));
  }

  /** The tenant's books by name. `hidden` adds the libraries' bookkeeping. */
  async *books(
    options: ListOptions & Consistency & { hidden?: boolean | undefined; contains?: string | undefined } = {},
  ): AsyncGenerator<BookInfo, void> {
    checkFields("options", options, ["prefix", "after", "limit", "hidden", "contains", ...CONSISTENCY_FIELDS]);
    const params = { tenant: this.name, prefix: options.prefix, hidden: options.hidden, contains: options.contains };
    yield* listAll(options, async (range) => {
      const { books, next } = await this.session.query("book.list", { ...params, ...range }, options);
      return { items: books, next };
    });
  }

  /** Appends to any of the tenant's books, all or nothing. Each record and condition names its book. */
  append(records: TenantRecord | readonly TenantRecord[], options?: AppendOptions): Promise<Appended> {
    return this.session.appender.append(this.source, records, options);
  }
}
