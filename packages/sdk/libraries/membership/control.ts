import { type Book, type BookInfo, type Tenant, WeftlogError } from "../../index.ts";
import { checkInteger, checkName, checkText, hasCode, invalid, MAX_GROUP_PARTITIONS } from "../../internal.ts";
import { consumerBookName } from "../bookkeeping/book-names.ts";
import { checkFormat } from "../bookkeeping/books.ts";
import { randomId } from "../bookkeeping/ids.ts";
import { CONTROL_FORMAT } from "./group-state.ts";

export type ConsumerKind = "group" | "processor";

/** All but `onTrimmed` are fixed when the group or processor is created. One that is left out keeps that value. */
export interface ControlOptions {
  /** How many partitions the records are split into. 16 by default. */
  partitions?: number | undefined;
  /** Only records with this tag, or with any of these. */
  tag?: string | readonly string[] | undefined;
  /** On a tenant, only the books that start with this. By default the token's prefix. */
  bookPrefix?: string | undefined;
  /** What a member does when a trim has taken records that it had not handled. `"fail"` by default. */
  onTrimmed?: "fail" | "skip" | undefined;
}

export interface FixedOptions extends ControlOptions {
  /** More settings to fix at the creation, as JSON. */
  fixed?: Record<string, unknown> | undefined;
}

/** A control book's metadata. */
export interface ControlSettings {
  format: number;
  /** Tells this control book from an earlier one of the same name. */
  id: string;
  book?: string | undefined;
  bookPrefix?: string | undefined;
  tags?: string[] | undefined;
  partitions: number;
  /** The log's position at the creation. */
  began: number;
  fixed?: Record<string, unknown> | undefined;
  /** Not stored. It says that this caller has just made the book. */
  isNew?: boolean | undefined;
}

/** Where a control book is, and how errors name it. */
export interface ControlAddress {
  readonly tenant: Tenant;
  book(signal?: AbortSignal): Promise<Book>;
  /** Gives the settings. If the control book is missing, it is created. */
  open(signal?: AbortSignal): Promise<ControlSettings>;
  /** Rewords a `not_found` error to name the group or processor, since users do not know its control book. */
  explained(error: unknown): unknown;
  deletedError(cause?: unknown): WeftlogError;
}

/** The most books that one processor reads. Each one's event time is stored in every cursor's note, which is small. */
export const MAX_BOOKS: number = 8;
const DEFAULT_PARTITIONS = 16;

/** Finds, creates and deletes the control book of a group or a processor. `ControlBook` reads its entries. */
export class Control<Data = unknown> implements ControlAddress {
  readonly source: Book<Data, never> | Tenant;
  readonly tenant: Tenant;
  readonly name: string;
  /** For error messages, such as `group "billing"`. */
  readonly title: string;
  readonly kind: ConsumerKind;
  readonly onTrimmed: "fail" | "skip";
  /** The book that the control book is named after. Unset if the source is a tenant. */
  private readonly parentBook: string | undefined;
  private readonly options: FixedOptions;
  private readonly tags: string[] | undefined;

  constructor(source: Book<Data, never> | Tenant, kind: ConsumerKind, name: string, options: FixedOptions) {
    this.source = source;
    checkName("label", "name", name);
    checkInteger("partitions", options.partitions, 1);
    if ((options.partitions ?? 0) > MAX_GROUP_PARTITIONS)
      throw invalid("partitions", `must be at most ${MAX_GROUP_PARTITIONS}`);
    if (options.bookPrefix !== undefined) {
      checkText("bookPrefix", options.bookPrefix);
      if ("tenant" in source) throw invalid("bookPrefix", "is for a whole tenant, and the source is one book");
    }
    const { onTrimmed = "fail" } = options;
    if (onTrimmed !== "fail" && onTrimmed !== "skip") throw invalid("onTrimmed", 'must be "fail" or "skip"');
    this.onTrimmed = onTrimmed;
    this.tenant = "tenant" in source ? source.tenant : source;
    this.name = name;
    this.title = `${kind} ${JSON.stringify(name)}`;
    this.kind = kind;
    this.parentBook = "tenant" in source ? source.name : undefined;
    this.options = { ...options };
    this.tags = tagsOf(options.tag);
  }

  async book(signal?: AbortSignal): Promise<Book> {
    return this.tenant.book(consumerBookName(this.parentBook ?? (await this.bookPrefix(signal)), this.kind, this.name));
  }

  /** The settings that this handle asks for. Those that it leaves out are `undefined`. */
  get asked(): Record<string, unknown> {
    return { ...this.options.fixed, partitions: this.options.partitions, tag: this.tags };
  }

  /** Gives the settings, or fails with `not_found`. */
  async get(signal?: AbortSignal): Promise<ControlSettings> {
    const book = await this.book(signal);
    const info = await book.get({ linearizable: true, signal }).catch((error: unknown) => {
      throw this.explained(error);
    });
    return this.checked(info);
  }

  async open(signal?: AbortSignal): Promise<ControlSettings> {
    await this.checkReach(signal);
    const settings = await this.getOrCreate(signal);
    checkKind(this.title, settings.fixed, this.options.fixed);
    return settings;
  }

  /** A token's limits filter reads, so a member whose token is narrower than the group would silently skip other books. */
  private async checkReach(signal: AbortSignal | undefined): Promise<void> {
    const { bookPrefix } = this.options;
    if (bookPrefix === undefined) return;
    const { bookPrefix: reach = "", books } = await this.tenant.access({ signal });
    if (books !== undefined) {
      const advice = `the token reaches only some exact books, so run ${this.title} over one of them`;
      throw new WeftlogError("forbidden", advice, { field: "bookPrefix" });
    }
    if (bookPrefix.startsWith(reach)) return;
    const message = `the token reaches only books that start with ${JSON.stringify(reach)}, and bookPrefix asks for more`;
    throw new WeftlogError("forbidden", message, { field: "bookPrefix" });
  }

  private async getOrCreate(signal: AbortSignal | undefined): Promise<ControlSettings> {
    try {
      return await this.get(signal);
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
    }
    const { partitions = DEFAULT_PARTITIONS, fixed } = this.options;
    const bookPrefix = "tenant" in this.source ? undefined : await this.bookPrefix(signal);
    const about = { book: this.parentBook, bookPrefix, tags: this.tags };
    const selection = selectionOf(about);
    const { position: began } = await this.source.count({ ...selection, limit: 1, linearizable: true, signal });
    const metadata = { format: CONTROL_FORMAT, id: randomId(), ...about, partitions, began, fixed };
    const info = await (await this.book(signal)).create({ metadata, signal });
    return { isNew: info.created, ...this.checked(info) };
  }

  async delete(signal?: AbortSignal): Promise<void> {
    // Check that it exists, but not that its settings match, since deleting it is how they are changed.
    await new Control(this.source, this.kind, this.name, { bookPrefix: this.options.bookPrefix }).get(signal);
    await (await this.book(signal)).delete({ signal });
  }

  explained(error: unknown): unknown {
    return hasCode(error, "not_found") ? this.deletedError(error) : error;
  }

  deletedError(cause?: unknown): WeftlogError {
    const [noun, name] = this.parentBook === undefined ? ["tenant", this.tenant.name] : ["book", this.parentBook];
    const place = `${noun} ${JSON.stringify(name)}`;
    return new WeftlogError("not_found", `${this.title} of ${place} does not exist, or was deleted`, {}, { cause });
  }

  private async bookPrefix(signal: AbortSignal | undefined): Promise<string> {
    return this.options.bookPrefix ?? (await this.tenant.access({ signal })).bookPrefix ?? "";
  }

  private checked(info: BookInfo): ControlSettings {
    const settings = settingsOf(info);
    if (settings.book !== this.parentBook) {
      const other = settings.book === undefined ? "all the books with that prefix" : "the book of that name";
      throw invalid("name", `is taken: ${this.title} is over ${other}; use another`);
    }
    checkFixed(this.title, { ...settings.fixed, partitions: settings.partitions, tag: settings.tags }, this.asked);
    return settings;
  }
}

type Fixed = Record<string, unknown> | undefined;

export function checkFixed(title: string, made: Fixed, asked: Fixed): void {
  for (const [field, value] of Object.entries(asked ?? {})) {
    const was = JSON.stringify(made?.[field]) ?? "none";
    if (value === undefined || JSON.stringify(value) === was) continue;
    throw invalid(field, `was fixed as ${was} when ${title} was made: ask for that, delete it, or use another name`);
  }
}

/** A plain handle may describe windows or a join, but as their worker it would move the cursors past unseen records. */
export function checkKind(title: string, made: Fixed, asked: Fixed): void {
  if (made?.kind === asked?.kind) return;
  throw invalid("name", `is taken: ${title} is of the kind ${JSON.stringify(made?.kind)}; use another`);
}

/** The read options that select the records of a group or a processor. */
export type SourceSelection = { tag?: string[]; bookPrefix?: string };

export function selectionOf({ tags, bookPrefix }: Pick<ControlSettings, "tags" | "bookPrefix">): SourceSelection {
  return { ...(tags && { tag: tags }), ...(bookPrefix && { bookPrefix }) };
}

function tagsOf(tag: ControlOptions["tag"]): string[] | undefined {
  if (tag === undefined) return undefined;
  const tags = [...new Set([tag].flat())].sort();
  if (tags.length === 0) throw invalid("tag", "must be a string or a list of at least one");
  for (const each of tags) checkName("label", "tag", each);
  return tags;
}

export function settingsOf({ name, metadata }: BookInfo): ControlSettings {
  checkFormat(name, metadata?.format, CONTROL_FORMAT);
  const settings = metadata as unknown as ControlSettings;
  const { partitions } = settings;
  if (Number.isInteger(partitions) && partitions >= 1 && partitions <= MAX_GROUP_PARTITIONS) return settings;
  throw foreignDataError(name);
}

/** A control book's content is checked, since a gateway reads it and any token that may consume can write it. */
export function foreignDataError(book: string, cause?: unknown): WeftlogError {
  const message = `book ${JSON.stringify(book)} holds what no group or processor wrote; delete the book`;
  return new WeftlogError("invalid", message, { book }, { cause });
}
