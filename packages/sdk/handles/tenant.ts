import type { Access, BookInfo, Changes, TenantInfo, TenantSettings, Usage } from "../../wire/calls.ts";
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
import { checkSchema } from "../model/schema.ts";
import type { Session } from "../session/session.ts";
import { Book, type BookOptions } from "./book.ts";
import { listAll } from "./lists.ts";
import { Readable } from "./readable.ts";
import { Tokens } from "./tokens.ts";

type TenantRecord = NewRecord & { book: string };

/** A handle on a tenant. Its reads and appends span its books. Making one asks nothing of the server. */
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
   * Has the client's `close` wait for `hook`, for 10 seconds at most. The client works as ever until then, so the hook
   * can write what it must. Returns the way to take the hook back.
   */
  beforeClose(hook: () => unknown): () => void {
    if (typeof hook !== "function") throw invalid("hook", "must be a function");
    this.session.checkOpen();
    return this.session.closeHooks.add(hook);
  }

  /** Tells the client's `onWarning` of trouble that no call waits for. */
  warn({ code, message, details, cause }: WeftlogError): void {
    const warning = new WeftlogError(code, `tenant ${JSON.stringify(this.name)}: ${message}`, details, { cause });
    // In a task of its own, so that a listener that throws cannot break the work that warned.
    queueMicrotask(() => this.session.onWarning(warning));
  }

  /** What the client's own token may do here. */
  async access(options: Abortable = {}): Promise<Access> {
    return this.session.call("tenant.access", { tenant: this.name }, signalOf(options));
  }

  book<Data = unknown, Input = Data>(name: string, options: BookOptions<Data, Input> = {}): Book<Data, Input> {
    if (typeof name !== "string") throw invalid("book", "must be a string");
    checkFields("options", options, ["codec", "schema"]);
    if (options.schema !== undefined) {
      checkSchema(options.schema);
      if (options.codec !== undefined) throw invalid("schema", "is for JSON, and cannot be combined with a codec");
    }
    return new Book(this.session, this, name, options);
  }

  /** Makes the tenant unless it exists, and never changes one that does. */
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

  /** A field that is given replaces the old value whole; `null` removes it. */
  async update(options: Changes<TenantSettings> & Abortable): Promise<TenantInfo> {
    checkFields("options", options, ["retention", "weight", "quota", "signal"]);
    const { signal, ...changes } = options;
    return this.session.call("tenant.update", { ...changes, tenant: this.name }, signal);
  }

  async delete(options: Abortable = {}): Promise<void> {
    checkFields("options", options, ["signal"]);
    try {
      await this.session.call("tenant.delete", { tenant: this.name }, options.signal);
    } finally {
      // The name may come back on another log.
      this.session.positions.forget(this.name);
      this.session.appender.forgetPlacement(this.name);
    }
  }

  /** Drops all the tenant's auxiliary data, on every gateway. */
  async clearAux(options: Abortable = {}): Promise<void> {
    await this.session.call("tenant.clearAux", { tenant: this.name }, signalOf(options));
  }

  /** The tenant's books by name. `hidden` adds the libraries' bookkeeping. */
  async *books(
    options: ListOptions & Consistency & { hidden?: boolean | undefined } = {},
  ): AsyncGenerator<BookInfo, void> {
    checkFields("options", options, ["prefix", "after", "limit", "hidden", ...CONSISTENCY_FIELDS]);
    const params = { tenant: this.name, prefix: options.prefix, hidden: options.hidden };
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
