import type { Message } from "../../../packages/log/messages.ts";
import { type Address, type Host, type Role, TICK_MS } from "../../../packages/log/ports.ts";
import type { Machine } from "./machine.ts";
import { beginTurn } from "./virtual-globals.ts";
import type { World } from "./world.ts";

const EPOCH_MS = 1_800_000_000_000;
const TURN_MS = 0.01;

/** One run of a program on a machine. It stands where `Driver` stands in a real process. */
export class Process {
  readonly host: Host;
  readonly addresses = new Set<Address>();
  /** Called when it dies. */
  readonly exitListeners = new Set<() => void>();
  /** Called after each of its tasks. */
  inspect: (() => void) | undefined;
  isAlive = true;
  private readonly world: World;
  /** Only a gateway runs code with promises, so only its tasks need a turn: see `virtual-globals.ts`. */
  private readonly hasService: boolean;
  private readonly roles: Role[] = [];
  private readonly soon: (() => void)[] = [];
  /** What fell due during a pause. */
  private held: (() => void)[] | undefined;

  constructor(world: World, machine: Machine) {
    const { clock, random, network, trace } = world;
    const startedMs = clock.nowMs;
    this.world = world;
    this.hasService = machine.roles.includes("gateway");
    this.host = {
      monotonicMs: () => clock.nowMs - startedMs,
      wallMs: () => Math.floor(EPOCH_MS + clock.nowMs + machine.wallOffsetMs),
      random: () => random.next(),
      // A gateway that stops itself still has the microtasks of that turn to run.
      send: (to, message) => {
        if (this.isAlive) network.send(machine, to, message);
      },
      soon: (task) => (this.hasService ? this.runAsMicrotask(task) : void this.soon.push(task)),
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
    if (this.hasService) beginTurn(this);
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

  /** Each task that fell due during the pause gets a turn of its own, in order. */
  resume() {
    const { held = [] } = this;
    this.held = undefined;
    for (const task of held) this.after(0, task);
  }

  kill() {
    this.isAlive = false;
    for (const listener of this.exitListeners) listener();
  }

  /** As `Driver` does, so that the role's tasks and the service's promises take their real order. */
  private runAsMicrotask(task: () => void) {
    beginTurn(this);
    void Promise.resolve().then(() => {
      try {
        this.run(task);
      } catch (error) {
        this.world.clock.fail(error);
      }
    });
  }

  private readonly tick = () => {
    for (const role of this.roles) if (this.isAlive) role.tick();
    this.after(TICK_MS, this.tick);
  };
}
