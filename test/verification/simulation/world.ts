import assert from "node:assert/strict";
import type { UsesMessage } from "../../../apps/gateway/quota/accounts.ts";
import { opaqueBody } from "../../../packages/log/messages.ts";
import { ENTRY_SERIES } from "../../../packages/log/ports.ts";
import type { Random } from "../../../testbed/random.ts";
import { Agreement } from "../checkers/agreement.ts";
import { missingCopies } from "../checkers/copies.ts";
import { LogMonitor } from "../checkers/log-monitor.ts";
import { Admin } from "./admin.ts";
import { Clock } from "./clock.ts";
import { Machine, type RoleName } from "./machine.ts";
import { MemoryDisk } from "./memory-disk.ts";
import { NO_BUS_FAULTS, Network } from "./network.ts";
import type { Plan } from "./plan.ts";
import { SharedMetalog, NO_METALOG_FAULTS } from "./shared-metalog.ts";
import { type Print, Trace } from "./trace.ts";
import { withVirtualGlobals } from "./virtual-globals.ts";

/** A wait for something that must happen fails after this much virtual time. */
const LIVENESS_TIMEOUT_MS = 20_000;
const POLL_MS = 10;

/** One log's machines, bus and metalog, on virtual time. A broken invariant throws out of whatever runs the clock. */
export class World {
  readonly plan: Plan;
  readonly random: Random;
  readonly clock = new Clock();
  readonly trace: Trace;
  readonly network = new Network(this);
  readonly metalog = new SharedMetalog(this);
  readonly monitor = new LogMonitor((server, segment, number) => !!this.disks.get(server)?.get(segment, number));
  readonly machines: Machine[];
  readonly admin = new Admin(this);
  readonly agreement = new Agreement();
  /** By storage server: the last erasure that it says it has finished. */
  readonly erased = new Map<string, number>();
  /** Storage servers' disks by id, lost ones too. */
  private readonly disks = new Map<string, MemoryDisk>();

  constructor(plan: Plan, random: Random, print?: Print) {
    this.plan = plan;
    this.random = random;
    this.trace = new Trace(this.clock, print);
    this.machines = plan.isAlone
      ? [new Machine(this, "embedded", ["gateway", "storage", "orderer"])]
      : [
          ...this.make("gateway", plan.gateways),
          ...this.make("storage", plan.storages),
          ...this.make("orderer", plan.orderers),
        ];
    this.network.taps.push((message) => {
      if (message.type === "gateway-heartbeat") this.agreement.hear(message);
      if (message.type === "storage-heartbeat") this.erased.set(message.from, message.erased);
      if (message.type === "durable") this.trace.increment("count relayed by an aggregator");
      const body = opaqueBody<UsesMessage>(message);
      if (body?.type === "uses" && body.uses.some(({ rates }) => rates.some(Boolean)))
        this.trace.increment("gateways share a rate");
    });
    for (const machine of this.machines) this.clock.after(random.between(0, 30), () => machine.start());
  }

  /** The metalog's true state. */
  get state() {
    return this.monitor.state;
  }

  get leader() {
    return this.all("orderer").find(({ name }) => name === this.state.leader?.name);
  }

  all(role: RoleName) {
    return this.machines.filter(({ roles }) => roles.includes(role));
  }

  /** Runs the clock until `whyNotYet` gives no reason. If that takes too long, it fails with the last reason. */
  settle(whyNotYet: () => string | undefined) {
    const deadlineMs = this.clock.nowMs + LIVENESS_TIMEOUT_MS;
    return withVirtualGlobals(async () => {
      for (let reason = whyNotYet(); reason !== undefined; reason = whyNotYet()) {
        assert(this.clock.nowMs < deadlineMs, `liveness: ${reason}`);
        await this.clock.runFor(POLL_MS);
      }
    });
  }

  until(what: string, holds: () => unknown) {
    return this.settle(() => (holds() ? undefined : `it never happens that ${what}`));
  }

  /** Describes a copy that a segment should have on a running server and lacks, if there is one. */
  missingCopy() {
    const running = this.all("storage").filter(({ process }) => process !== undefined);
    return missingCopies(this.monitor, new Set(running.map(({ diskId }) => diskId))).next().value ?? undefined;
  }

  /** Ends every fault but wrong wall clocks and lost disks. */
  heal() {
    this.trace.event("world", "faults stop");
    this.network.faultRates = NO_BUS_FAULTS;
    this.network.blocks.clear();
    this.metalog.faultRates = NO_METALOG_FAULTS;
    this.metalog.outages.clear();
    for (const machine of this.machines) {
      machine.process?.resume();
      machine.start();
    }
  }

  /** To be called with each entry that becomes part of the metalog. */
  noteEntry(bytes: Uint8Array) {
    this.monitor.appended(bytes);
    const { author, cut, changes } = this.monitor.entries.at(-1) ?? {};
    this.trace.event("metalog", "entry", { position: this.state.position, author, cut, changes });
    for (const { type } of changes ?? []) this.trace.increment(`entry: ${type}`);
  }

  newDisk(id: string, roles: RoleName[]) {
    if (!roles.includes("storage")) return new MemoryDisk(this.plan.fileBytes);
    const disk = new MemoryDisk(this.plan.fileBytes, {
      put: (series, number, value) => {
        if (series !== ENTRY_SERIES) this.monitor.stored(series, number, value);
        // An older entry is only moving to another file.
        else if (number === this.state.position) this.noteEntry(value);
      },
      drop: (series, from) => {
        this.trace.event(id, from === 0 ? "copy dropped" : "end of a copy dropped", { segment: series });
        this.monitor.dropped(id, series, from);
      },
    });
    this.disks.set(id, disk);
    return disk;
  }

  private make(role: RoleName, count: number) {
    const { zones } = this.plan;
    const zoneOf = (index: number) => (zones > 0 ? `zone${index % zones}` : undefined);
    return Array.from({ length: count }, (_, index) => new Machine(this, `${role}${index + 1}`, [role], zoneOf(index)));
  }
}
