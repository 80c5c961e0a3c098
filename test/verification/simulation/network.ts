import assert from "node:assert/strict";
import { decodeMessage, encodeMessage, type Message } from "../../../packages/log/messages.ts";
import type { Address } from "../../../packages/log/ports.ts";
import type { Machine } from "./machine.ts";
import type { World } from "./world.ts";

/** Says which messages are lost. */
export type Block = (message: Message, from: Machine, to: Machine) => boolean;

/** The chance that a message is lost, repeated or delayed, drawn for each of its receivers. */
export interface BusFaultRates {
  loss: number;
  repeat: number;
  delay: number;
  maxDelayMs: number;
  /** A machine that gets everything late, and so lives in the past without missing anything. */
  lagging?: { name: string; lagMs: number } | undefined;
}

export const NO_BUS_FAULTS: BusFaultRates = { loss: 0, repeat: 0, delay: 0, maxDelayMs: 0 };

/** The bus. Even with no faults, messages overtake each other. */
export class Network {
  faultRates = NO_BUS_FAULTS;
  readonly blocks = new Set<Block>();
  /** Listeners that are told of every message sent. */
  readonly taps: ((message: Message, from: Machine, to: Address) => void)[] = [];
  private readonly world: World;

  constructor(world: World) {
    this.world = world;
  }

  /** Drops the messages that match, until the function that it returns is called. */
  block(block: Block) {
    this.blocks.add(block);
    return () => void this.blocks.delete(block);
  }

  send(from: Machine, to: Address, sent: Message) {
    const bytes = encodeMessage(sent);
    const message = decodeMessage(bytes);
    assert(message, `a ${sent.type} message cannot be decoded`);
    this.world.trace.message(from.name, to, message, bytes);
    for (const tap of this.taps) tap(message, from, to);
    for (const machine of this.world.machines) {
      const { process } = machine;
      if (!process?.addresses.has(to) || this.isBlocked(message, from, machine)) continue;
      // The embedded bus is part of its process, and dies with it.
      if (this.world.plan.isAlone) this.world.clock.after(0, () => process.receive(to, message));
      else this.carry(machine, to, message);
    }
  }

  private isBlocked(message: Message, from: Machine, to: Machine) {
    for (const block of this.blocks) if (block(message, from, to)) return true;
    return false;
  }

  private carry(machine: Machine, to: Address, message: Message) {
    const { random, clock, plan } = this.world;
    const { loss, repeat, delay, maxDelayMs, lagging } = this.faultRates;
    if (random.chance(loss)) return;
    const deliver = () => machine.process?.receive(to, message);
    const lagMs = lagging?.name === machine.name ? lagging.lagMs : 0;
    clock.after(lagMs + random.between(0.1, random.chance(delay) ? maxDelayMs : plan.latencyMs), deliver);
    if (random.chance(repeat)) clock.after(random.between(0.1, maxDelayMs), deliver);
  }
}
