import { type Book, type BookInfo, type Tenant, WeftlogError } from "../../../index.ts";
import { hasCode, invalid, type Subject } from "../../../internal.ts";
import { queueBookName } from "../../bookkeeping/book-names.ts";
import { checkFormat, foreignContent, isMissingBook } from "../../bookkeeping/books.ts";
import { randomId } from "../../bookkeeping/ids.ts";
import { reworded } from "../../bookkeeping/reworded.ts";
import type { Visit } from "../../pool/visit.ts";
import type { QueueOptions } from "./options.ts";
import { MAX_SUB_QUEUES, QUEUE_FORMAT, type QueueSettings } from "./records.ts";

const DEFAULTS = { partitions: 16, maxAttempts: 5, visibilityMs: 30_000 };

export interface QueueUse {
  visit?: Visit | undefined;
  /** A service never makes a tenant's queue, or it would bring back one that was deleted. */
  mayCreate?: boolean;
  /** Whether messages' JSON is given as `JsonText`, and not parsed. */
  keepsText?: boolean;
}

/** A queue's book, and its settings with this handle's options applied. */
export class QueueBook {
  readonly book: Book;
  readonly subject: Subject;
  /** For error messages, such as `queue "jobs"`. */
  readonly title: string;
  /** Known once `open` has resolved. */
  settings: QueueSettings | undefined;
  /** Set if the handle serves one visit of a service. */
  readonly visit: Visit | undefined;
  readonly keepsText: boolean;
  private readonly mayCreate: boolean;
  private readonly asked: Partial<typeof DEFAULTS>;
  private opening: Promise<QueueSettings> | undefined;

  constructor(
    tenant: Tenant,
    name: string,
    options: QueueOptions<unknown>,
    { visit, mayCreate = !visit, keepsText = false }: QueueUse = {},
  ) {
    const { partitions, maxAttempts, visibilityMs } = options;
    this.visit = visit;
    this.mayCreate = mayCreate;
    this.keepsText = keepsText;
    this.book = tenant.book(queueBookName(name));
    this.subject = { tenant: tenant.name, destination: name };
    this.title = `queue ${JSON.stringify(name)}`;
    const given = { partitions, maxAttempts: maxAttempts === Infinity ? 0 : maxAttempts, visibilityMs };
    this.asked = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined));
  }

  /** Gives the settings, and creates the book if it is missing. */
  open(): Promise<QueueSettings> {
    return (this.opening ??= this.getOrCreate().then(
      (info) => (this.settings = this.checked(info)),
      (error: unknown) => {
        this.forget();
        throw error;
      },
    ));
  }

  /** As `open`, but always asks the server. */
  async reopen(): Promise<QueueSettings> {
    return this.checked(await this.getOrCreate());
  }

  /** As `open`, but notices if the queue was deleted or made anew since the last time. */
  async openCurrent(): Promise<QueueSettings> {
    const { settings } = this;
    const isSame = settings && (await this.book.get().catch(() => undefined))?.metadata?.id === settings.id;
    if (isSame === false) this.forget();
    return this.open();
  }

  /** Creates the book unless it exists. */
  create(): Promise<BookInfo & { created: boolean }> {
    return this.book.create({ metadata: { format: QUEUE_FORMAT, id: randomId(), ...DEFAULTS, ...this.asked } });
  }

  /** The next `open` asks the server again. */
  forget(): void {
    this.opening = undefined;
    this.settings = undefined;
  }

  async checkSame({ id }: QueueSettings, signal: AbortSignal): Promise<void> {
    const { metadata } = await this.book.get({ signal });
    if (metadata?.id !== id) throw this.deletedError();
  }

  /** Rewords a `not_found` error to name the queue, since users do not know its book. */
  explained(error: unknown): unknown {
    if (!hasCode(error, "not_found")) return error;
    this.forget();
    return this.deletedError(error);
  }

  deletedError(cause?: unknown): WeftlogError {
    return new WeftlogError("not_found", `${this.title} was deleted`, { book: this.book.name }, { cause });
  }

  /** Reads before it creates, since a token that may not create books can still use a queue that exists. */
  private async getOrCreate(): Promise<BookInfo> {
    try {
      return await this.book.get({ linearizable: true });
    } catch (error) {
      if (!isMissingBook(error)) throw error;
      if (!this.mayCreate) throw reworded(error, `${this.title} does not exist; a push makes it`);
    }
    return this.create();
  }

  private checked({ name, metadata }: BookInfo): QueueSettings {
    checkFormat(name, metadata?.format, QUEUE_FORMAT);
    const made = metadata as unknown as QueueSettings;
    if (!areSound(made)) throw foreignContent(name);
    const settings = { ...made, ...this.asked };
    if (settings.partitions === made.partitions) return settings;
    const advice = "ask for that, delete it, or use another name";
    throw invalid("partitions", `was fixed as ${made.partitions} when ${this.title} was made: ${advice}`);
  }
}

function areSound({ id, partitions, maxAttempts, visibilityMs }: QueueSettings): boolean {
  const areWhole = [partitions, maxAttempts, visibilityMs].every((each) => Number.isSafeInteger(each) && each >= 0);
  return typeof id === "string" && areWhole && partitions >= 1 && partitions <= MAX_SUB_QUEUES;
}
