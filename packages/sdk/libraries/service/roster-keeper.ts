/** Keeps a roster current for one assignment: it follows each log's feed, and commits at intervals. */
import { linkedAbort, pause } from "../../../primitives/abort.ts";
import { ChangeNotifier, hasCode, readChanges, type TenantChange } from "../../internal.ts";
import { retryOutages } from "../bookkeeping/retry.ts";
import type { Assignment } from "../membership/assignment.ts";
import { type Listed, MAX_COMMIT_LISTINGS, type Roster } from "./roster.ts";
import { type Reach, reachOf, type ServiceSettings } from "./service-book.ts";

export interface RosterHost {
  /** Must give each wake-up that needs a visit to the roster before it returns. */
  woken(log: string, changes: TenantChange[]): void;
  /** The log's seqs have started again from an earlier one. */
  restored(log: string): void;
  /** The tenants that it asks help for. */
  helped(): Listed[];
}

/** The pause between commits: while listings change, and while only cursors move. */
const COMMIT_MS = { busy: 1000, idle: 10_000 };
const FEED_WAIT_MS = 10_000;
/** The pause after a page of the feed, so that a busy log's changes come in fewer requests. */
const FEED_PAUSE_MS = 5;
/** How often it asks whether the cluster has a new log. */
const LOGS_MS = 2000;

export class RosterKeeper {
  private readonly roster: Roster;
  private readonly assignment: Assignment;
  private readonly reach: Reach;
  private readonly host: RosterHost;
  /** Notified by `commitSoon`, and after each commit. */
  private readonly changes: ChangeNotifier = new ChangeNotifier();
  private commits: Promise<void> = Promise.resolve();
  /** The first commit replaces the calls for help that the partitions had before. */
  private isUrgent: boolean = true;

  constructor(roster: Roster, assignment: Assignment, reach: Reach, host: RosterHost) {
    this.roster = roster;
    this.assignment = assignment;
    this.reach = reach;
    this.host = host;
  }

  /** It only ever rejects: with an error, or because the assignment is ending. */
  run(): Promise<never> {
    return new Promise((_resolve, reject) => {
      this.followLogs(reject).catch(reject);
      this.keepCommitting(reject).catch(reject);
    });
  }

  commitSoon(): void {
    this.isUrgent = true;
    this.changes.notify();
  }

  /** Commits what is left, once `run` has ended. */
  async finish(): Promise<void> {
    await this.roster.snapshotting;
    await (this.roster.isStale ? this.commit() : this.commits);
  }

  private commit(): Promise<void> {
    return (this.commits = this.commits.then(() => this.roster.commit(this.assignment, this.host.helped())));
  }

  private async followLogs(fail: (error: unknown) => void): Promise<void> {
    const { leaving: signal } = this.assignment;
    const followed = new Set<string>();
    let { logs } = this.reach;
    for (;;) {
      for (const log of logs.filter((each) => !followed.has(each))) {
        followed.add(log);
        this.follow(log).catch(fail);
      }
      await pause(LOGS_MS, signal);
      ({ logs } = await retryOutages(signal, () => reachOf(this.reach.all, signal)));
    }
  }

  private async follow(log: string): Promise<void> {
    const { roster, host, reach } = this;
    const { terms, of, leaving: signal } = this.assignment;
    const { streams } = (this.assignment.log.settings as ServiceSettings).service;
    const query = { log, streams, partition: { index: [...terms.keys()], of }, waitMs: FEED_WAIT_MS, signal };
    for (;;) {
      try {
        const page = await retryOutages(signal, () =>
          readChanges(reach.all, { after: roster.cursorOf(log), ...query }),
        );
        signal.throwIfAborted();
        host.woken(log, page.tenants);
        roster.advance(log, page.cursor);
      } catch (error) {
        if (!hasCode(error, "stale_cursor")) throw error;
        // The log was restored from a backup that is older than the roster's.
        roster.reset(log);
        host.restored(log);
      }
      await pause(FEED_PAUSE_MS, signal);
      if (roster.uncommitted < MAX_COMMIT_LISTINGS) continue;
      this.commitSoon();
      await this.changes.until(() => roster.uncommitted < MAX_COMMIT_LISTINGS, signal);
    }
  }

  private async keepCommitting(fail: (error: unknown) => void): Promise<void> {
    const { roster } = this;
    const { leaving: signal } = this.assignment;
    for (let lastMs = 0; ;) {
      const { controller, release } = linkedAbort(signal);
      const isUrgent = this.changes.until(() => this.isUrgent, controller.signal);
      await Promise.race([pause(COMMIT_MS.busy, controller.signal), isUrgent]).finally(release);
      controller.abort();
      const isIdleDue = roster.isStale && performance.now() - lastMs > COMMIT_MS.idle;
      if (!this.isUrgent && roster.uncommitted === 0 && !isIdleDue) continue;
      this.isUrgent = false;
      lastMs = performance.now();
      await this.commit();
      this.isUrgent ||= roster.uncommitted >= MAX_COMMIT_LISTINGS;
      this.changes.notify();
      roster.compact(() => this.commit(), signal)?.catch(fail);
    }
  }
}
