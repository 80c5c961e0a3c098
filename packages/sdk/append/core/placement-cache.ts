import type { Placements } from "../../../wire/calls.ts";
import { type Problem, WeftlogError } from "../../../wire/errors.ts";
import { FrameBuilder } from "../../../wire/frame.ts";
import { DEFAULT_LIST_ITEMS, MAX_LIST_ITEMS } from "../../../wire/limits.ts";
import type { ResolvedPlacement } from "../../../wire/placement.ts";
import { isRetryable } from "../../internal/retry.ts";
import { type Append, APPEND_OVERHEAD_BYTES, type Caller, type Ports, refuse, writeAppend } from "./outgoing.ts";

const MAX_CACHED_PLACEMENTS = 10_000;

/** A book's placement, or `undefined` if its records may go to any shard. */
export type PlacementOf = (book: string) => ResolvedPlacement | undefined;
type Route = (append: Append, caller: Caller, placementOf: PlacementOf) => void;

interface WaitingAppend {
  append: Append;
  caller: Caller;
  costBytes: number;
}

const anywhere: PlacementOf = () => undefined;

/** Caches books' placements. It routes appends in call order, so all wait while the gateway is asked about one. */
export class PlacementCache {
  private readonly ports: Ports;
  private readonly route: Route;
  /** The log will only ever have one shard, so no placement needs to be looked up. */
  private fixed: boolean = false;
  private version: number | undefined;
  private readonly cache: Map<string, ResolvedPlacement | undefined> = new Map();
  private readonly placementOf: PlacementOf = (book) => (this.fixed ? undefined : this.cache.get(book));
  private waiting: WaitingAppend[] = [];
  private asking: boolean = false;
  /** The cache was invalidated while a request was in flight, so the reply may be stale and is not cached. */
  private answerIsStale: boolean = false;

  constructor(ports: Ports, route: Route) {
    this.ports = ports;
    this.route = route;
  }

  add(append: Append, caller: Caller): void {
    if (this.waiting.length > 0 || !this.knows(append)) this.addWaiting(append, caller);
    else this.route(append, caller, this.placementOf);
  }

  private addWaiting(append: Append, caller: Caller): void {
    // Encoding validates the append, so that a bad book name cannot fail the placement request of other appends.
    const builder = new FrameBuilder();
    writeAppend(builder, append);
    const costBytes = builder.size + APPEND_OVERHEAD_BYTES;
    this.waiting.push({ append: copyOf(append), caller, costBytes });
    this.ports.addWaitingBytes(costBytes);
  }

  pump(): void {
    if (this.asking || this.waiting.length === 0) return;
    const firstUnknown = this.waiting.findIndex(({ append }) => !this.knows(append));
    const known = this.release(firstUnknown < 0 ? Infinity : firstUnknown);
    for (const { append, caller } of known) this.route(append, caller, this.placementOf);
    if (this.waiting.length > 0) this.ask();
  }

  sawVersion(version: number): void {
    if (version === this.version) return;
    this.version = version;
    this.cache.clear();
    this.answerIsStale = true;
  }

  forget(book: string | undefined): void {
    this.answerIsStale = true;
    if (book !== undefined) return void this.cache.delete(book);
    this.cache.clear();
    this.fixed = false;
  }

  private knows({ records }: Append): boolean {
    return this.fixed || records.every(({ book }) => this.cache.has(book));
  }

  private ask(): void {
    const wanted = new Set<string>();
    let count = 0;
    for (const { append } of this.waiting) {
      if (wanted.size >= DEFAULT_LIST_ITEMS || wanted.size + append.records.length > MAX_LIST_ITEMS) break;
      for (const { book } of append.records) wanted.add(book);
      count++;
    }
    const books = [...wanted];
    this.asking = true;
    this.answerIsStale = false;
    this.ports.askPlacements(books, (answer) => {
      this.asking = false;
      if ("code" in answer) this.refused(count, answer);
      else this.learn(count, books, answer);
    });
  }

  private learn(count: number, books: string[], { version, fixed, placements }: Placements): void {
    const answers = new Map<string, ResolvedPlacement | undefined>();
    for (const [index, placement] of placements.entries()) {
      if (placement !== "missing") answers.set(books[index]!, placement === "anywhere" ? undefined : placement);
    }
    this.fixed = fixed;
    if (!this.answerIsStale && !fixed) this.remember(version, answers);
    const placementOf: PlacementOf = fixed ? anywhere : (book) => answers.get(book);
    for (const { append, caller } of this.release(count)) this.route(append, caller, placementOf);
  }

  private remember(version: number, answers: Map<string, ResolvedPlacement | undefined>): void {
    this.sawVersion(version);
    if (this.cache.size + answers.size > MAX_CACHED_PLACEMENTS) this.cache.clear();
    for (const [book, placement] of answers) this.cache.set(book, placement);
  }

  /** After a permanent error the appends go to any shard, to get their own answers: the tenant may exist by then. */
  private refused(count: number, problem: Problem): void {
    const error = new WeftlogError("unavailable", `the append was not written: ${problem.message}`);
    for (const { append, caller } of this.release(count)) {
      if (isRetryable(problem)) refuse(caller, error);
      else this.route(append, caller, anywhere);
    }
  }

  private release(count: number): WaitingAppend[] {
    const released = this.waiting.splice(0, count);
    this.ports.addWaitingBytes(-released.reduce((sum, { costBytes }) => sum + costBytes, 0));
    return released;
  }
}

function copyOf(append: Append): Append {
  const records = append.records.map(({ book, tags, key, headers, data }) => ({
    book,
    tags: tags && [...tags],
    key,
    headers: headers && { ...headers },
    data: typeof data === "string" ? data : new Uint8Array(data),
  }));
  return { ...append, records };
}
