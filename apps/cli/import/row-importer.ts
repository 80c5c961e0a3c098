import { type Client, WeftlogError } from "../../../packages/sdk/index.ts";
import { describe, EXIT, exitCodeOf, Failure } from "../terminal/failure.ts";
import { orAborted } from "../terminal/interrupt.ts";
import { quoted } from "../terminal/printable.ts";
import type { MappedRow } from "./map-rows.ts";
import { digestOf, newIdempotencyKey, type ResumeMark } from "./resume-mark.ts";
import { type ImportRound, RoundReader } from "./rounds.ts";

/** How long an interrupted import waits to learn what became of its last round. */
const GRACE_MS = 3000;
const MAX_REMEMBERED_TENANTS = 100_000;

/** Appends entries in rounds, and knows at every moment how to go on if it had to stop. */
export class RowImporter {
  /** The rows that this run saw go in. */
  imported: number = 0;
  /** The rows of the rounds that are wholly in. */
  completedRows: number = 0;
  /** The next round, if it may be partly in. */
  unfinished: ResumeMark | undefined;
  private readonly client: Client;
  private readonly book: string;
  private readonly prepared: Set<string> = new Set();

  constructor(client: Client, book: string, unfinished?: ResumeMark) {
    this.client = client;
    this.book = book;
    this.unfinished = unfinished;
  }

  async load(rows: AsyncIterable<MappedRow[]>, stop: AbortSignal): Promise<void> {
    const giveUp = new AbortController();
    stop.addEventListener("abort", () => setTimeout(() => giveUp.abort(), GRACE_MS).unref());
    const reader = new RoundReader(rows);
    let upcoming = reader.next(this.unfinished?.rows);
    for (;;) {
      const round = await orAborted(upcoming, stop);
      if (stop.aborted) throw interrupted();
      if (this.unfinished && (!round || digestOf(round) !== this.unfinished.digest)) {
        throw new Failure("--resume belongs to other rows. Give the same file, options and --skip as were printed.");
      }
      if (!round) return;
      await orAborted(Promise.all([...round.byTenant.keys()].map((tenant) => this.ensureBook(tenant))), stop);
      if (stop.aborted) throw interrupted();
      const sending = this.send(round, giveUp.signal);
      // The next round is read while this one is written. Its fault, if any, is heard in its turn.
      upcoming = reader.next();
      upcoming.catch(() => undefined);
      await sending;
    }
  }

  /** A token that may not create may still append. If the book is missing, the append says so. */
  async ensureBook(name: string): Promise<void> {
    if (this.prepared.has(name)) return;
    const tenant = this.client.tenant(name);
    await tenant.create().catch(ignoreForbidden);
    await tenant.book(this.book).create().catch(ignoreForbidden);
    if (this.prepared.size === MAX_REMEMBERED_TENANTS) this.prepared.clear();
    this.prepared.add(name);
  }

  private async send(round: ImportRound, giveUp: AbortSignal): Promise<void> {
    const earlierKey = this.unfinished?.key;
    const key = earlierKey ?? newIdempotencyKey();
    let done = this.unfinished?.done ?? 0n;
    const faults: { error: unknown; first: MappedRow }[] = [];
    const appends = [...round.byTenant].map(async ([tenant, rows], index) => {
      const bit = 1n << BigInt(index);
      if (done & bit) return;
      try {
        const records = rows.map(({ record }) => record);
        await this.client
          .tenant(tenant)
          .book(this.book)
          .append(records, { idempotencyKey: `import-${key}` });
        done |= bit;
        this.imported += rows.length;
      } catch (error) {
        faults.push({ error, first: rows[0]! });
      }
    });
    const answered = await orAborted(Promise.all(appends), giveUp);
    if (answered && faults.length === 0) {
      this.completedRows += round.rows.length;
      this.unfinished = undefined;
      return;
    }
    const inDoubt = !answered || faults.some(({ error }) => leavesDoubt(error, earlierKey !== undefined));
    const mark = { rows: round.rows.length, digest: digestOf(round), done, key: inDoubt ? key : undefined };
    this.unfinished = inDoubt || done !== 0n ? mark : undefined;
    if (!answered) throw interrupted();
    const { error, first } = faults.sort((a, b) => a.first.line - b.first.line)[0]!;
    throw new Failure(`line ${first.line}, tenant ${quoted(first.tenant)}: ${describe(error)}`, exitCodeOf(error));
  }
}

/**
 * A refusal says that this try wrote nothing, which settles nothing about an earlier run's try. Only a missing book
 * does, and then the key must go, since the server would repeat that verdict for it.
 */
function leavesDoubt(error: unknown, triedBefore: boolean): boolean {
  if (!(error instanceof WeftlogError)) return true;
  return triedBefore ? error.code !== "not_found" : error.code === "outcome_unknown" || error.code === "internal";
}

function ignoreForbidden(error: unknown): void {
  if (!(error instanceof WeftlogError && error.code === "forbidden")) throw error;
}

function interrupted(): Failure {
  return new Failure("interrupted.", EXIT.interrupted);
}
