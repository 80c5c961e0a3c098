/*
 * Carries out the moves of tenants to other logs. It runs on the janitor of the log that a tenant leaves, and all that
 * it must remember is in the two logs (see `packages/vlog/index/moves.ts`). So after a crash, the next janitor goes on.
 *
 *   1. Drop the copy of an earlier attempt. If that one had been opened, go on from 5.
 *   2. Get a new id from the directory, and copy the tenant to it in the background, until the copy has caught up.
 *   3. Hold the tenant, and copy what came since. Gateways keep its requests waiting.
 *   4. Open the copy. This decides the move.
 *   5. Point the directory at the copy, which ends the wait.
 *   6. A little later, delete what was left behind.
 */
import type { Logger } from "../../../packages/log/runtime/driver.ts";
import { pause, within } from "../../../packages/primitives/abort.ts";
import type { Address, Command, CopyCursor, Effect, Move, VirtualLogs } from "../../../packages/vlog/contract.ts";
import { hasCode, problemOf } from "../../../packages/wire/errors.ts";
import { askLog, type GatewayLogs } from "../log/logs.ts";

/** A hold that takes longer than this is released, and tried again once the copy has caught up. */
const HOLD_MS = 1000;
/**
 * What was left behind stays for this long. A backup's logs are not all from the same instant, so after a restore the
 * copy may be incomplete although the old log says that it was opened. The move is then done again.
 */
export const LINGER_MS: number = 60_000;
/** The other log's seqs jump this far ahead at a time, so that the hold seldom needs a jump of its own. */
const JUMP_SEQS = 2 ** 18;
const MOST_COPYING = 4;
const MOST_FAILURES = 5;
const RETRY_MS = 200;
/** How long a step is repeated while the other log has an outage. */
const OUTAGE_MS = 30_000;

export interface MoverOptions {
  logs: GatewayLogs;
  logger: Logger;
  lingerMs: number;
  signal: AbortSignal;
}

export class TenantMover {
  private readonly options: MoverOptions;
  /** By tenant id, which no two logs share. */
  private readonly running: Map<number, TenantMove> = new Map();

  constructor(options: MoverOptions) {
    this.options = options;
  }

  /** Takes on the moves that nobody is carrying out. Call it at intervals. */
  tick(): void {
    const { logs } = this.options;
    for (const log of logs.names.keys()) {
      const vlog = logs.local(log);
      for (const id of vlog?.isJanitor ? vlog.movingTenants() : []) {
        if (this.running.has(id) || !this.hasRoomFor(vlog!.tenantOrRemains(id)!.move!)) continue;
        const move = new TenantMove(this.options, vlog!, { log, id });
        this.running.set(id, move);
        void move.run().finally(() => this.running.delete(id));
      }
    }
  }

  /** A tenant that is held must not wait for other tenants' copies. */
  private hasRoomFor({ phase }: Move): boolean {
    return phase !== "copying" || [...this.running.values()].filter(({ isCopying }) => isCopying).length < MOST_COPYING;
  }
}

class TenantMove {
  private readonly options: MoverOptions;
  private readonly vlog: VirtualLogs;
  private readonly source: Address;
  /** As this mover last saw it or left it. Each of its steps holds only if nobody has changed the move since. */
  private move: Move;
  private cursor: CopyCursor | undefined;
  /** The copy's records may have seqs up to this one. */
  private through: number = 0;

  constructor(options: MoverOptions, vlog: VirtualLogs, source: Address) {
    this.options = options;
    this.vlog = vlog;
    this.source = source;
    this.move = vlog.tenantOrRemains(source.id)!.move!;
  }

  get isCopying(): boolean {
    return this.move.phase !== "moved";
  }

  /** Never rejects. */
  async run(): Promise<void> {
    const { logger, signal } = this.options;
    let failure: string | undefined;
    for (let failures = 1; this.isInCharge; failures++) {
      try {
        return await this.attempt(failures > MOST_FAILURES ? failure : undefined);
      } catch (error) {
        if (!this.isInCharge || this.vlog.tenantOrRemains(this.source.id)!.move?.at !== this.move.at) return;
        logger.warn({ err: error, ...this.source }, "an attempt to move a tenant failed");
        failure = problemOf(error).message;
        await pause(RETRY_MS, signal).catch(() => {});
      }
    }
  }

  private get isInCharge(): boolean {
    return !this.options.signal.aborted && this.vlog.isServing && this.vlog.isJanitor;
  }

  /** With a `failure` it gives the move up, unless that has been decided. */
  private async attempt(failure: string | undefined): Promise<void> {
    const { source } = this;
    const { to, copy: earlier } = this.move;
    const { name, deleted } = this.vlog.tenantOrRemains(source.id)!;
    if (earlier !== undefined) {
      if ((await this.tell(earlier, { type: "dropCopy" })).wasOpened && !deleted) return this.finish(name, earlier);
      // Only a restore can leave the directory pointing at a copy that was never opened.
      if (!deleted) await this.relocate(name, earlier, source);
    }
    if (!deleted && this.move.phase !== "copying") await this.step("copying", undefined);
    if (deleted || to.log === source.log || failure !== undefined) return this.step("ended", undefined, failure);
    const { newId } = await this.options.logs.first.admin("command", { type: "alias", name, aliases: [source] });
    const copy = { log: to.log, id: newId! };
    await this.step("copying", copy);
    [this.cursor, this.through] = [undefined, 0];
    do await this.catchUp(name, copy);
    while (!(await this.hold(name, copy)));
    await this.tell(copy, { type: "endImport" });
    this.note("copy opened");
    await this.finish(name, copy);
  }

  /** Holds the tenant and completes the copy. If that takes too long, it releases the tenant and gives false. */
  private async hold(name: string, copy: Address): Promise<boolean> {
    await this.step("held", copy);
    const completing = this.catchUp(name, copy).then(() => true);
    const isComplete = await within(HOLD_MS, completing).catch(() => false);
    if (isComplete) return true;
    await this.step("copying", copy);
    await completing;
    return false;
  }

  private async finish(name: string, copy: Address): Promise<void> {
    await this.relocate(name, this.source, copy);
    this.note("directory changed");
    if (this.move.phase !== "moved") await this.step("moved", copy);
    await pause(this.options.lingerMs, this.options.signal);
    await this.step("ended", copy);
  }

  private async catchUp(name: string, copy: Address): Promise<void> {
    const { vlog, source } = this;
    for (let isCaughtUp = false; !isCaughtUp;) {
      if (!this.isInCharge || vlog.tenantOrRemains(source.id)!.move?.at !== this.move.at)
        throw new Error("the move has changed, or has another mover");
      const step = await this.patiently(() => vlog.copyOut(source.id, this.cursor));
      const { rows, records } = step;
      // Every cursor that this log has given out for the tenant must lie before the other log's new seqs.
      if (vlog.position > this.through) {
        this.through = vlog.position + JUMP_SEQS;
        await this.tell(copy, { type: "beginCopy", name, through: this.through });
      }
      if (rows.length > 0) await this.tell(copy, { type: "importRows", rows });
      if (records) await this.patiently(() => askLog(this.options.logs, copy.log, "importRecords", copy.id, records));
      ({ cursor: this.cursor, isCaughtUp } = step);
    }
  }

  private async step(phase: Move["phase"] | "ended", copy: Address | undefined, failure?: string): Promise<void> {
    const command: Command = { type: "stepMove", after: this.move.at, phase, copy, failure };
    this.move = (await this.vlog.command(this.source.id, command)).tenant?.move ?? this.move;
    this.note(phase);
  }

  private tell({ log, id }: Address, command: Command): Promise<Pick<Effect, "wasOpened">> {
    return this.patiently(() => askLog(this.options.logs, log, "commandInTenant", id, JSON.stringify(command)));
  }

  private async relocate(name: string, from: Address, to: Address): Promise<void> {
    await this.options.logs.first.admin("command", { type: "relocate", name, from: from.id, to });
  }

  /** Repeats a request that did nothing. One whose outcome is unknown may still land, so it ends the attempt. */
  private async patiently<Value>(request: () => Promise<Value>): Promise<Value> {
    for (const endMs = performance.now() + OUTAGE_MS; ; await pause(RETRY_MS, this.options.signal)) {
      try {
        return await request();
      } catch (error) {
        if (!hasCode(error, "unavailable") || !this.isInCharge || performance.now() > endMs) throw error;
      }
    }
  }

  private note(step: string): void {
    this.options.logger.info({ ...this.source, to: this.move.to.name, step }, "a tenant's move took a step");
  }
}
