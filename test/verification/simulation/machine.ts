import { DiskMetalog } from "../../../apps/embedded/disk-metalog.ts";
import { Orderer } from "../../../apps/orderer/core/orderer.ts";
import { Storage } from "../../../apps/storage/core/storage.ts";
import { type Gateway, startGateway } from "./gateway.ts";
import type { MemoryDisk } from "./memory-disk.ts";
import { MemoryStore } from "./memory-store.ts";
import { Process } from "./process.ts";
import type { World } from "./world.ts";
import { WriteQueue } from "./write-queue.ts";

export type RoleName = "gateway" | "storage" | "orderer";

/** A name, a disk, a wall clock, and perhaps a running process. With all three roles, it is the embedded server. */
export class Machine {
  readonly name: string;
  readonly roles: RoleName[];
  wallOffsetMs = 0;
  /** It never starts again, so the others must do without it. */
  isLostForGood = false;
  /** The id of its data directory, and so of its storage server. */
  diskId!: string;
  disk!: MemoryDisk;
  /** The id of its latest run, as a gateway or an orderer. */
  runId = "";
  process: Process | undefined;
  gateway: Gateway | undefined;
  orderer: Orderer | undefined;
  store!: MemoryStore;
  private queues: WriteQueue[] = [];
  private readonly world: World;
  private readonly zone: string | undefined;
  private runs = 0;
  private disks = 0;

  constructor(world: World, name: string, roles: RoleName[], zone?: string) {
    this.world = world;
    this.name = name;
    this.roles = roles;
    this.zone = zone;
    this.replaceDisk();
  }

  start() {
    if (this.process !== undefined || this.isLostForGood) return;
    const process = (this.process = new Process(this.world, this));
    this.runId = `${this.name}.run${++this.runs}`;
    this.world.trace.event(this.name, "process starts");
    process.run(() => this.startRoles(process));
  }

  crash() {
    const { process, world } = this;
    if (process === undefined) return;
    this.process = this.gateway = this.orderer = undefined;
    process.kill();
    const lost = this.queues.reduce((sum, queue) => sum + queue.crash(), 0);
    world.trace.event(this.name, lost > 0 ? "crash drops unsynced writes" : "crash");
    if (this.disk.journal.tear(world.random)) world.trace.event(this.name, "crash tears a write to the journal");
  }

  /** Leaves the machine down, with an empty disk. */
  replaceDisk() {
    this.crash();
    this.diskId = `${this.name}.disk${++this.disks}`;
    this.disk = this.world.newDisk(this.diskId, this.roles);
    this.loseIndex();
  }

  loseIndex() {
    this.crash();
    this.store = new MemoryStore();
  }

  /** A real gateway starts only the role again. Here the whole process does. */
  private reopen(wipe: boolean) {
    if (wipe) this.loseIndex();
    else this.crash();
    this.world.clock.after(1, () => this.start());
  }

  private startRoles(process: Process) {
    const { world, name, zone, roles, runId } = this;
    const { isAlone, timing, settings, syncMs, repairBytesPerSecond, gateway } = world.plan;
    const { host } = process;
    const newQueue = () => new WriteQueue(world.clock, world.random, syncMs);
    const [filesQueue, journalQueue, storeQueue] = [newQueue(), newQueue(), newQueue()];
    this.queues = [filesQueue, journalQueue, storeQueue];
    const disk = this.disk.open(process, filesQueue, journalQueue);
    const metalog = isAlone ? new DiskMetalog(disk, (task) => host.later(task)) : world.metalog.open(this, process);
    const shared = { host, metalog, timing, name, isAlone };
    if (roles.includes("orderer")) {
      const id = isAlone ? `${runId}.orderer` : runId;
      this.orderer = process.add(new Orderer({ ...shared, disk, settings, id, log: 0, cluster: runId }));
    }
    if (roles.includes("storage")) {
      process.add(new Storage({ ...shared, disk, id: this.diskId, zone, sharesCommit: isAlone, repairBytesPerSecond }));
    }
    if (roles.includes("gateway")) {
      const store = this.store.open(process, storeQueue);
      const reopen = (wipe: boolean) => this.reopen(wipe);
      this.gateway = startGateway(world, process, { ...shared, ...gateway, store, id: runId, reopen });
    }
  }
}
