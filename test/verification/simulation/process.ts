import type { Message } from "../../../packages/log/messages.ts";
import { type Address, type Host, type Role, TICK_MS } from "../../../packages/log/ports.ts";
import type { Machine } from "./machine.ts";
import type { World } from "./world.ts";

const EPOCH_MS = 1_800_000_000_000;
const TURN_MS = 0.01;

/** One run of a program on a machine. It stands where `Driver` stands in a real process. */
export class Process {
  readonly host: Host;
  readonly addresses = new Set<Address>();
  /** Called when it dies. */
  readonly mourners = new Set<() => void>();
  /** Called after each of its tasks. */
  inspect: (() => void) | undefined;
  isAlive = true;
  private readonly world: World;
  private readonly roles: Role[] = [];
  private readonly soon: (() => void)[] = [];
  /** What fell due during a pause. */
  private held: (() => void)[] | undefined;

  constructor(world: World, machine: Machine) {
    const { clock, random, network, trace } = world;
    const startedMs = clock.nowMs;
    this.world = world;
    this.host = {
      monotonicMs: () => clock.nowMs - startedMs,
      wallMs: () => Math.floor(EPOCH_MS + clock.nowMs + machine.wallOffsetMs),
      random: () => random.next(),
      send: (to, message) => network.send(machine, to, message),
      soon: (task) => void this.soon.push(task),
      later: (task) => this.after(TURN_MS, task),
      note: (_level, event, fields) => trace.event(machine.name, event, fields),
      fail: (reason) => {
        throw new Error(`${machine.name} stopped: ${reason}`);
      },
    };
    this.after(random.between(0, TICK_MS), this.tick);
  }

  get isPaused() {
    return this.held !== undefined;
  }

  add<Added extends Role>(role: Added) {
    this.roles.push(role);
    for (const address of role.addresses) this.addresses.add(address);
    return role;
  }

  receive(to: Address, message: Message) {
    for (const role of this.roles) if (role.addresses.includes(to)) this.run(() => role.receive(message));
  }

  run(task: () => void) {
    if (!this.isAlive) return;
    if (this.held !== undefined) return void this.held.push(task);
    task();
    while (this.isAlive && this.soon.length > 0) this.soon.shift()!();
    this.inspect?.();
  }

  after(delayMs: number, task: () => void) {
    this.world.clock.after(delayMs, () => this.run(task));
  }

  pause() {
    this.held ??= [];
  }

  resume() {
    const { held = [] } = this;
    this.held = undefined;
    for (const task of held) this.run(task);
  }

  kill() {
    this.isAlive = false;
    for (const mourn of this.mourners) mourn();
  }

  private readonly tick = () => {
    for (const role of this.roles) if (this.isAlive) role.tick();
    this.after(TICK_MS, this.tick);
  };
}
