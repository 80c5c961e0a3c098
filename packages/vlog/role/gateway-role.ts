import type { Entry } from "../../log/entry.ts";
import { Fetcher } from "../../log/fetcher.ts";
import { Follower } from "../../log/follower.ts";
import type { Message, OrdererHeartbeat } from "../../log/messages.ts";
import {
  type Address,
  EVERYONE,
  FOLLOWERS,
  GATEWAYS,
  type Metalog,
  ORDERERS,
  type Role,
  type RoleSetup,
} from "../../log/ports.ts";
import { LogState } from "../../log/state.ts";
import { type Task, Tasks } from "../../log/task.ts";
import type { Count } from "../../wire/calls.ts";
import type { Problem } from "../../wire/errors.ts";
import type { Page } from "../../wire/page.ts";
import type { BackupStatus } from "../../wire/status.ts";
import { BodyCache } from "../cache/body-cache.ts";
import { TenantWeights } from "../fairness/tenant-weights.ts";
import { INDEX_VERSION, LOG_READERS } from "../index/catalog.ts";
import { type Decision, type FlushLimits, LogIndex } from "../index/log-index.ts";
import { migrate } from "../index/migration.ts";
import { unerased } from "../index/moves.ts";
import { isAway, MOVING } from "../index/refusals.ts";
import { LAST_BYTE } from "../index/store/keys.ts";
import type { IndexStore } from "../index/store/store.ts";
import { Indexer } from "../indexer/indexer.ts";
import { InterferenceLedger } from "../interference/ledger.ts";
import { Meter } from "../interference/meter.ts";
import { meteredRead } from "../interference/metered-read.ts";
import { loadNewestCheckpoint } from "../janitor/checkpoint.ts";
import { CHECKPOINT_LIMITS, DEFAULT_AUDIT_RETENTION_MS, type CheckpointLimits } from "../janitor/context.ts";
import { type ErasurePolicy, erasurePolicy } from "../janitor/deadline.ts";
import { Janitor } from "../janitor/janitor.ts";
import { endSlice } from "../janitor/slices.ts";
import { LeaderClient } from "../leader/leader-client.ts";
import { LeaderContact } from "../leader/leader-contact.ts";
import { type CaughtUp, ReadBarrier } from "../leader/read-barrier.ts";
import { countRecords } from "../read/count.ts";
import type { IndexQuery } from "../read/page-read.ts";
import type { Pacing, ReadContext } from "../read/posting-scan.ts";
import { readTail, type TailQuery } from "../read/tail.ts";
import { Watchers } from "../read/watchers.ts";
import { type Frame, SEGMENT_LIMITS, type SegmentLimits } from "../write/shard-writer.ts";
import { DISK_FULL, Writer } from "../write/writer.ts";

export interface GatewayRoleOptions extends RoleSetup {
  store: IndexStore;
  cacheBytes: number;
  /** False serves tenants in the order in which they come. */
  isFair?: boolean | undefined;
  /** The whole log is in this process, so this gateway's index has every append that was ever answered. */
  isAlone: boolean;
  /** Stops this role and starts a new run of it, on the same store or, with `wipe`, an empty one. */
  reopen(wipe: boolean): void;
  /** Whether the index's own disk has room for it to grow. */
  hasFreeSpace?(): boolean;
  /** Called during an erasure, to remove what the gateway keeps about dead records outside the index. */
  erase?: ((done: () => void) => void) | undefined;
  /** Called when a command may have changed or removed something of this tenant. */
  changed?: ((tenant: number) => void) | undefined;
  /** Shared by the gateway's logs. */
  ledger?: InterferenceLedger | undefined;
  auditRetentionMs?: number | undefined;
  erasure?: ErasurePolicy | undefined;
  /** For the heartbeat, if this gateway backs up. */
  backupStatus?: (() => BackupStatus | undefined) | undefined;
  checkpointLimits?: CheckpointLimits | undefined;
  flushLimits?: FlushLimits | undefined;
  segmentLimits?: SegmentLimits | undefined;
}

/**
 * A gateway's part in one physical log. It connects the writer, the indexer, the cache and the janitor, and hands them
 * the bus's messages and the clock's ticks. Like every role it is synchronous, and answers by callbacks.
 */
export class GatewayRole implements Role {
  readonly addresses: readonly Address[];
  /** The newest state of the metalog that this gateway knows. */
  readonly state: LogState;
  readonly index: LogIndex;
  readonly metalog: Metalog;
  readonly fetcher: Fetcher;
  readonly leaderClient: LeaderClient;
  readonly meter: Meter;
  readonly watchers: Watchers = new Watchers();
  private readonly options: GatewayRoleOptions;
  private readonly follower: Follower;
  readonly weights: TenantWeights;
  private readonly bodies: BodyCache;
  private readonly writer: Writer;
  private readonly indexer: Indexer;
  private readonly readBarrier: ReadBarrier;
  private readonly leaderContact: LeaderContact;
  /** The version of the service tokens that waiting readers have been checked against. */
  private serviceTokensAt: number | undefined;
  private readonly tasks: Tasks;
  readonly janitor: Janitor;
  private readonly restoredPosition: number;
  private isDiskFull: boolean = false;
  private hasCaughtUp: boolean = false;
  private heartbeatAtMs: number = -Infinity;

  constructor(options: GatewayRoleOptions) {
    const { host, metalog, timing, id } = options;
    const index = (this.index = new LogIndex(host, options.store, options.flushLimits));
    const state = (this.state = LogState.decode(index.state.encode()));
    const leaderClient = (this.leaderClient = new LeaderClient(host, id, state, timing));
    const fetcher = (this.fetcher = new Fetcher(host, id, state, timing, options.isAlone));
    const weights = (this.weights = new TenantWeights(host, index.catalog, options.isFair));
    const shared = { host, metalog, timing, index, head: state, fetcher, leaderClient, weights };
    const bodies = (this.bodies = new BodyCache({ ...shared, cacheBytes: options.cacheBytes }));
    const limits = options.segmentLimits ?? SEGMENT_LIMITS;
    const hasPeers = (): boolean => this.leaderContact.hasPeers;
    const writer = (this.writer = new Writer({ host, id, state, timing, leaderClient, weights, limits, hasPeers }));
    const advanced = (): void => this.advanced();
    const ledger =
      options.ledger ?? new InterferenceLedger({ host, nameOf: (tenant) => index.catalog.tenant(tenant)?.name });
    const meter = (this.meter = new Meter(ledger, host, state));
    this.options = options;
    this.metalog = metalog;
    this.addresses = [id, GATEWAYS, FOLLOWERS, EVERYONE];
    this.restoredPosition = index.position;
    const passed = (position: number): void => this.leaderContact.passed(position, index.verdictHash);
    this.indexer = new Indexer({ ...shared, writer, bodies, meter, advanced, passed, overtaken: () => this.rebuild() });
    this.follower = new Follower({
      host,
      metalog,
      timing,
      state,
      applied: (entry, _, bytes) => this.applied(entry, bytes),
      overtaken: () => index.state.position === 0 || this.rebuild(),
    });
    const folded = (): number => this.indexer.folded.position;
    this.readBarrier = new ReadBarrier({ ...shared, folded, learn: (position) => this.follower.learn(position) });
    this.leaderContact = new LeaderContact(host, timing);
    index.touch = (tenant, stream) => {
      weights.saw(tenant, this.indexer.foldingMs);
      this.watchers.touch(tenant, stream);
      if (stream === undefined) options.changed?.(tenant);
    };
    index.isWatched = (tenant, stream) => this.watchers.has(tenant, stream);
    index.postings.isShared = () => weights.isShared;
    const tasks = (this.tasks = new Tasks(host));
    this.janitor = new Janitor({
      ...shared,
      tasks,
      bodies,
      store: options.store,
      limits: options.checkpointLimits ?? CHECKPOINT_LIMITS,
      auditRetentionMs: options.auditRetentionMs ?? DEFAULT_AUDIT_RETENTION_MS,
      erasure: options.erasure ?? erasurePolicy(),
      submit: (frame, answer) => this.submit(frame, answer),
      erase: options.erase,
    });
    if (index.state.position > 0 && this.isMigrated) return;
    this.indexer.follower.pause();
    tasks.run(this.isMigrated ? this.fillEmptyIndex() : this.migrateIndex());
  }

  /** Whether no frame waits for its verdict. */
  get isIdle(): boolean {
    return this.writer.isIdle;
  }

  /** Why requests must be refused, if they must. */
  whyNotServing(): string | undefined {
    if (!this.leaderContact.hasHeardLeader)
      return this.leaderContact.leaderless("the gateway waits for an orderer to lead the log");
    if (!this.hasCaughtUp) return "the index is catching up with the log";
    if (this.state.shards.size === 0)
      return "the log has no shard yet: it waits for an orderer and enough storage servers";
    return this.leaderContact.isStale ? "the gateway is out of touch with the log's leader" : undefined;
  }

  /** Why an append would not get through now. Requests are still taken, and wait. */
  whyNotReady(): string | undefined {
    const stuck = this.writer.isStuck ? "storage has not taken the appends that it was sent" : undefined;
    if (this.follower.isReachable) return this.whyNotServing() ?? this.leaderContact.trouble() ?? stuck;
    return ["the metalog cannot be read", this.metalog.trouble?.()].filter(Boolean).join(": ");
  }

  /** Whether the tenant has so little in flight that a small frame more cannot hold up others. */
  isLight(tenant: number): boolean {
    return this.writer.isLight(tenant);
  }

  submit(frame: Frame, answer: (decision: Decision) => void): void {
    const { tenant, slots, holes, header, body, producer, shard, isData, isLight, needsSpace, traces } = frame;
    if (needsSpace && this.isDiskFull) return this.options.host.soon(() => answer({ problem: DISK_FULL }));
    const arrivedMs = this.options.host.monotonicMs();
    this.writer.submit({
      tenant,
      slots,
      holes,
      header,
      body,
      producer,
      shard,
      isData,
      isLight,
      needsSpace,
      traces,
      arrivedMs,
      answer,
    });
  }

  /** Calls back, perhaps at once, when the index has every append that was answered before this call. */
  private catchUp(done: CaughtUp): void {
    if (this.options.isAlone && this.hasCaughtUp) done();
    else this.readBarrier.wait(done);
  }

  /** Calls back, perhaps at once, when the index has reached `position`. With none it catches up. */
  reach(position: number | undefined, done: CaughtUp): void {
    if (position !== undefined && this.state.isLost(position)) {
      return done({
        code: "stale_cursor",
        message: `seq ${position} is from after the backup that this log was restored from`,
      });
    }
    if (position !== undefined && position <= this.index.position) return done();
    this.catchUp((problem) => {
      if (problem !== undefined || position === undefined || position <= this.index.position) return done(problem);
      done({ code: "stale_cursor", message: `seq ${position} is past the log's end, which is ${this.index.position}` });
    });
  }

  read(query: IndexQuery, inTurn: Pacing, done: (page: Page | Problem) => void): void {
    if (this.isAway(query)) return done(MOVING);
    this.bodies.sawReader(query.tenant);
    meteredRead(this.meter, this.contextFor(query.tenant, inTurn), query, (outcome) => {
      if (!("reclaimedAt" in outcome)) return done(outcome);
      this.options.host.note("debug", "read overtaken by reclaim");
      this.reach(outcome.reclaimedAt, (problem) => (problem ? done(problem) : this.read(query, inTurn, done)));
    });
  }

  readTail(query: TailQuery): Page | undefined {
    const { meter, bodies } = this;
    const tenant = query.tenant.id;
    const sinceMs = meter.now();
    bodies.sawReader(tenant);
    this.weights.saw(tenant, sinceMs);
    const page = readTail(this.index, bodies, query);
    meter.ledger.ran(tenant, sinceMs, meter.now());
    if (page !== undefined) meter.delivered(tenant, page, sinceMs, undefined);
    return page;
  }

  count(query: IndexQuery, inTurn: Pacing, done: (count: Count | Problem) => void): void {
    if (this.isAway(query)) return done(MOVING);
    const context = this.contextFor(query.tenant, inTurn);
    const host = this.meter.timing(query.tenant, context.host);
    this.meter.run(query.tenant, () => countRecords({ ...context, host }, query, done));
  }

  /** Writes the index out, so that the next start replays nothing. Says whether that is still under way. */
  flush(): boolean {
    return this.indexer.flushIfDue(true);
  }

  /** For a planned stop, so that status does not list this gateway as down. */
  leave(): void {
    this.heartbeat(true);
  }

  /** Answers every frame that still waits. */
  abandon(): void {
    this.writer.giveUpOn(Infinity);
  }

  receive(message: Message): void {
    if (message.type === "entry") this.follower.offer(message.position, message.entry);
    else if (message.type === "head" && message.from !== this.options.id) this.indexer.offerHead(message.head);
    else if (message.type === "fetched") this.fetcher.receive(message);
    else if (message.type === "live-slots-request") this.janitor.answer(message);
    else if (message.type === "leader-reply") this.leaderClient.receive(message.id, message.reply);
    else if (message.type === "orderer-heartbeat") this.hearOrderer(message);
    else if (message.type === "gateway-heartbeat" && message.from !== this.options.id)
      this.leaderContact.hearGateway(message);
  }

  tick(): void {
    for (const part of [this.follower, this.leaderClient, this.fetcher, this.writer, this.indexer, this.tasks])
      part.tick();
    this.readBarrier.check();
    if (this.options.host.monotonicMs() >= this.heartbeatAtMs) this.heartbeat();
    if (!this.hasCaughtUp) this.checkStart();
    // A gateway that has lost the leader gets no new records. Woken readers are refused, and can try another gateway.
    if (this.leaderContact.isStale) this.watchers.wakeAll();
  }

  private get isMigrated(): boolean {
    return this.index.catalog.facts.version === INDEX_VERSION;
  }

  /** A page from after a move's hold would give a cursor past seqs that the other log is yet to give out. */
  private isAway({ tenant, isOfMove }: IndexQuery): boolean {
    const row = this.index.catalog.tenant(tenant);
    return row !== undefined && isAway(row) && !isOfMove;
  }

  private contextFor(tenant: number, inTurn: Pacing): ReadContext {
    const { index, bodies, weights } = this;
    const { host } = this.options;
    const later = (step: () => void): void => inTurn(() => host.soon(step));
    weights.saw(tenant);
    return { host: { later }, index, bodies, head: this.state, isShared: weights.isShared };
  }

  private hearOrderer(heartbeat: OrdererHeartbeat): void {
    this.follower.learn(heartbeat.position);
    if (heartbeat.from !== this.state.leader?.id) return this.leaderContact.hearStandby(heartbeat);
    this.leaderContact.hearLeader(heartbeat, this.indexer.folded.position);
    this.writer.setFreeSpace(heartbeat.shortShards ?? []);
    this.janitor.isChosen = heartbeat.janitor?.id === this.options.id;
  }

  private rebuild(): false {
    this.options.host.note("warn", "the index is too far behind to go on, so it is rebuilt from a checkpoint");
    this.options.reopen(true);
    return false;
  }

  /** Fills the index from the newest checkpoint that can be read. With none, it replays the log from its start. */
  private *fillEmptyIndex(): Task {
    const { host, store } = this.options;
    let hasLeftovers = false;
    store.scan("\0", LAST_BYTE, () => !(hasLeftovers = true));
    if (hasLeftovers) return this.options.reopen(true);
    yield* this.tasks.until(() => this.follower.started);
    const outcome = yield* loadNewestCheckpoint({ host, fetcher: this.fetcher, store, head: this.state });
    if (outcome === "none") this.indexer.follower.resume();
    else this.options.reopen(outcome !== "loaded");
  }

  private *migrateIndex(): Task {
    this.options.host.note("info", "the index is from an earlier version, so it is migrated");
    yield* migrate(this.index.catalog, () => endSlice({ index: this.index, tasks: this.tasks }));
    this.index.demandFlush();
    this.indexer.follower.resume();
  }

  private applied(entry: Entry | undefined, bytes: Uint8Array): void {
    this.writer.applied(entry);
    if (entry?.changes.some((change) => change.type === "lead")) this.leaderClient.repeatAll();
    this.indexer.follower.offer(this.state.position, bytes);
    this.indexer.work();
  }

  private advanced(): void {
    this.readBarrier.check();
    this.watchers.touch(LOG_READERS);
    const { serviceTokensAt } = this.index.catalog.facts;
    // A reader of any tenant may hold a service token that has just been revoked.
    if (serviceTokensAt === this.serviceTokensAt) this.watchers.wakeTouched();
    else this.watchers.wakeAll();
    this.serviceTokensAt = serviceTokensAt;
  }

  private checkStart(): void {
    if (!this.follower.started || !this.leaderContact.hasCaughtUp || !this.isMigrated) return;
    this.hasCaughtUp = true;
    this.janitor.start();
    this.options.host.note("info", "index ready", {
      restoredPosition: this.restoredPosition,
      position: this.index.position,
    });
  }

  private heartbeat(isLeaving: boolean = false): void {
    const { host, timing, id, name } = this.options;
    this.heartbeatAtMs = host.monotonicMs() + timing.heartbeatMs;
    this.isDiskFull = this.options.hasFreeSpace?.() === false;
    const { deathsVersion, erasedAt: erased } = this.index;
    // An index that awaits its migration does not know what waits to be erased.
    const waiting = this.isMigrated ? unerased(this.index.catalog) : { deletedSince: 0, trimmedSince: 0 };
    // Deletions have the log's time, which may be ahead of this clock.
    const nowMs = Math.max(host.wallMs(), this.index.state.time + 1);
    const health = {
      isLeaving,
      isServing: this.whyNotServing() === undefined,
      disagrees: this.leaderContact.disagrees,
      retentionPaused: this.index.catalog.facts.leaps.some(({ isIgnored }) => !isIgnored),
      deathsVersion,
      erased,
      erasedUntil: waiting.deletedSince ?? nowMs,
      trimsErasedUntil: waiting.trimmedSince ?? nowMs,
      backup: this.options.backupStatus?.(),
    };
    for (const to of [ORDERERS, GATEWAYS])
      host.send(to, { type: "gateway-heartbeat", from: id, name, ...this.indexer.folded, ...health });
  }
}
