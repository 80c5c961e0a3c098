import { decodeHead } from "../../../packages/log/batch.ts";
import type { Change, Entry, Progress } from "../../../packages/log/entry.ts";
import type { Message } from "../../../packages/log/messages.ts";
import type { World } from "./world.ts";

/** Events of the simulator and its clients. The commands of a trace show those already. */
const QUIET_EVENTS = /^(append|read|crash|process starts)/;

interface Line {
  from: string;
  to: string[];
  text: string;
}

/** Describes a world's messages, metalog entries and log lines, one a line, for the files in `traces/`. */
export class Transcript {
  private lines: Line[] = [];
  private readonly world: World;

  constructor(world: World) {
    this.world = world;
    world.network.taps.push((message, { name }, to) => {
      const text = describeMessage(message);
      if (text !== undefined) this.add(name, text, to);
    });
    world.trace.listeners.push((who, event) => {
      if (who === "metalog") this.add(who, this.describeLastEntry());
      else if (!QUIET_EVENTS.test(event)) this.add(who, event);
    });
  }

  /** A message that goes to several receivers gets one line, and one that is sent again is shown only once. */
  add(from: string, text: string, to?: string) {
    let line = this.lines.find((earlier) => earlier.from === from && earlier.text === text);
    if (line === undefined) this.lines.push((line = { from, to: [], text }));
    if (to !== undefined && !line.to.includes(to)) line.to.push(to);
  }

  /** The lines since the last call. Ids of disks and runs, such as `storage1.disk1`, are cut to the machine's name. */
  take() {
    return this.lines
      .splice(0)
      .map(({ from, to, text }) => `${from}${to.length > 0 ? ` -> ${to.join(", ")}` : ""}: ${text}`)
      .map((line) => line.replaceAll(/\.(disk|run)\d+/g, ""));
  }

  private describeLastEntry() {
    const { monitor, state } = this.world;
    const { author, cut, changes } = monitor.entries.at(-1) as Entry;
    const parts = [
      ...cut.map((progress) => `cut ${describeProgress(progress)}`),
      ...changes.map((change) => this.describeChange(change)),
    ];
    return `entry ${state.position} by ${author}: ${parts.join("; ") || "empty"}`;
  }

  private describeChange(change: Change) {
    switch (change.type) {
      case "lead":
        return `${change.name} leads`;
      case "seal":
        return `seal segment ${change.segment}`;
      case "seat":
        return `put shard ${change.shard} on ${change.servers.join(" and ")}`;
      case "open": {
        const { open } = this.world.state;
        const { id } = [...open.values()].findLast(({ writer }) => writer === change.writer)!;
        return `open segment ${id} of shard ${change.shard} for ${change.writer}`;
      }
      case "recruit":
        return `recruit ${change.to} to replace ${change.from} in segment ${change.segment}`;
      case "handover":
        return `hand over segment ${change.segment}`;
      case "expect":
        return `expect ${change.member.name}`;
      case "forget":
        return `forget ${change.server}`;
      default:
        return JSON.stringify(change);
    }
  }
}

/** `undefined` for background messages: heartbeats, the spread of entries, use of quotas, and surveys for compaction. */
function describeMessage(message: Message) {
  switch (message.type) {
    case "store":
      return `store batch ${batchName(message.batch)}`;
    case "head":
      return `head of batch ${batchName(message.head)}`;
    case "report":
      return `report ${message.progress.map(describeProgress).join(", ")}`;
    case "fetch":
      return `fetch ${message.wanted.kind} of segment ${message.segment}`;
    case "fetched":
      return `fetched ${counted(message.items.length, "item", "items")}`;
    case "leader-request":
      return `request ${message.request.type}`;
    case "leader-reply":
      return `reply, as of entry ${message.reply.position}`;
    default:
      return /heartbeat|entry|entries|opaque|live-slots/.test(message.type) ? undefined : message.type;
  }
}

function batchName(bytes: Uint8Array) {
  const { segment, number } = decodeHead(bytes)!;
  return `${segment}.${number}`;
}

function describeProgress([segment, batches]: Progress) {
  return `segment ${segment} at ${counted(batches, "batch", "batches")}`;
}

function counted(count: number, one: string, many: string) {
  return `${count} ${count === 1 ? one : many}`;
}
