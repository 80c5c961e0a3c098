import { handled } from "../../../packages/primitives/abort.ts";
import { type Client, WeftlogError } from "../../../packages/sdk/index.ts";
import { describeError, exitCodeOf, CommandFailure, ignoring, interrupted } from "../terminal/failure.ts";
import { orAborted } from "../terminal/interrupt.ts";
import { quoted } from "../terminal/printable.ts";
import type { MappedRow } from "./map-rows.ts";
import { digestOf, newIdempotencyKey, type ResumeMark } from "./resume-mark.ts";
import { type ImportRound, RoundReader } from "./rounds.ts";

/** How long an interrupted import waits for the answers to its last round. */
const GRACE_MS = 3000;
const MAX_REMEMBERED_TENANTS = 100_000;

/** Appends rows in rounds (see rounds.ts), and keeps the state that is needed to resume if it stops. */
export class RowImporter {
  /** The number of rows whose append this run saw succeed. */
  imported: number = 0;
  /** The number of rows in completed rounds, which a resumed import skips. */
  completedRows: number = 0;
  /** The first round that is not complete, if part of it may have been written. */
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
        throw new CommandFailure(
          "--resume belongs to other rows. Give the same file, options and --skip as were printed.",
        );
      }
      if (!round) return;
      await orAborted(Promise.all([...round.byTenant.keys()].map((tenant) => this.ensureBook(tenant))), stop);
      if (stop.aborted) throw interrupted();
      const sending = this.send(round, giveUp.signal);
      // Read the next round while this one is written. An error in it is raised when the loop next awaits it.
      upcoming = handled(reader.next());
      await sending;
    }
  }

  /** Creates the tenant and its book if the token may. If it may not, a missing book makes the append fail. */
  async ensureBook(name: string): Promise<void> {
    if (this.prepared.has(name)) return;
    const tenant = this.client.tenant(name);
    await tenant.create().catch(ignoring("forbidden"));
    await tenant.book(this.book).create().catch(ignoring("forbidden"));
    if (this.prepared.size === MAX_REMEMBERED_TENANTS) this.prepared.clear();
    this.prepared.add(name);
  }

  private async send(round: ImportRound, giveUp: AbortSignal): Promise<void> {
    const earlierKey = this.unfinished?.key;
    const key = earlierKey ?? newIdempotencyKey();
    let done = this.unfinished?.done ?? 0n;
    const failures: { error: unknown; first: MappedRow }[] = [];
    const appends = [...round.byTenant].map(async ([tenant, rows], index) => {
      const bit = 1n << BigInt(index);
      if (done & bit) return;
      try {
        const records = rows.map(({ record }) => record);
        const book = this.client.tenant(tenant).book(this.book);
        await book.append(records, { idempotencyKey: `import-${key}` });
        done |= bit;
        this.imported += rows.length;
      } catch (error) {
        failures.push({ error, first: rows[0]! });
      }
    });
    const answered = await orAborted(Promise.all(appends), giveUp);
    if (answered && failures.length === 0) {
      this.completedRows += round.rows.length;
      this.unfinished = undefined;
      return;
    }
    const inDoubt = !answered || failures.some(({ error }) => leavesDoubt(error, earlierKey !== undefined));
    const mark = { rows: round.rows.length, digest: digestOf(round), done, key: inDoubt ? key : undefined };
    this.unfinished = inDoubt || done !== 0n ? mark : undefined;
    if (!answered) throw interrupted();
    const { error, first } = failures.sort((a, b) => a.first.line - b.first.line)[0]!;
    throw new CommandFailure(
      `line ${first.line}, tenant ${quoted(first.tenant)}: ${describeError(error)}`,
      exitCodeOf(error),
    );
  }
}

/**
 * Whether the rows may have been written despite this error. A refusal shows that this attempt wrote nothing, but says
 * nothing about an earlier run's attempt. Only a missing book settles that, and then the idempotency key must be
 * dropped, because the server would repeat the refusal for that key.
 */
function leavesDoubt(error: unknown, triedBefore: boolean): boolean {
  if (!(error instanceof WeftlogError)) return true;
  return triedBefore ? error.code !== "not_found" : error.code === "outcome_unknown" || error.code === "internal";
}
