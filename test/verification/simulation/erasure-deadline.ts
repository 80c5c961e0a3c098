import assert from "node:assert/strict";
import type { GatewayHeartbeat } from "../../../packages/log/messages.ts";
import type { World } from "./world.ts";

/** Texts that had been erased or deleted by this position and time of the log. */
interface Doomed {
  texts: string[];
  position: number;
  time: number;
}

/** Searches every machine for erased texts, at the moment when a gateway first says that their erasure is complete. */
export class DeadlineMonitor {
  private readonly world: World;
  private waiting: Doomed[] = [];

  constructor(world: World) {
    this.world = world;
    world.network.taps.push((message) => {
      if (message.type === "gateway-heartbeat") this.hear(message);
    });
  }

  /** To be called once the call that erased or deleted them has been answered. */
  expectGone(texts: string[]) {
    const { position, time } = this.world.state;
    this.waiting.push({ texts, position, time });
  }

  get isSettled() {
    return this.waiting.length === 0;
  }

  private hear({ position, erasedUntil }: GatewayHeartbeat) {
    const isComplete = (doomed: Doomed) => doomed.position <= position && doomed.time < erasedUntil;
    const texts = this.waiting.filter(isComplete).flatMap((doomed) => doomed.texts);
    this.waiting = this.waiting.filter((doomed) => !isComplete(doomed));
    if (texts.length === 0) return;
    for (const { name, disk, store } of this.world.machines) {
      const places = { files: disk.fileContents(), journal: disk.journal.contents(), index: store.contents() };
      for (const [place, parts] of Object.entries(places)) {
        const bytes = Buffer.concat(parts);
        const kept = texts.find((text) => bytes.includes(text));
        assert(kept === undefined, `deadline: erasure is said to be complete, but ${kept} is in ${name}'s ${place}`);
      }
    }
    this.world.trace.event("world", "erased texts are gone", { texts });
  }
}
