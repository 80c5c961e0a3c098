import type { IndexStore, RowWrite } from "../../../packages/vlog/index/store/store.ts";
import { countWhile } from "../checkers/streams.ts";
import type { Process } from "./process.ts";
import type { WriteQueue } from "./write-queue.ts";

/** What is durable of one gateway's index. */
export class MemoryStore {
  private values = new Map<string, Uint8Array>();
  private keys: string[] = [];
  /** As in the free pages of a real store, a row that was replaced or removed stays until a rewrite. */
  private freed: [string, Uint8Array][] = [];

  /** All the bytes that a search of its file would meet. */
  contents() {
    return [...this.values, ...this.freed].flatMap(([key, value]) => [Buffer.from(key, "latin1"), value]);
  }

  open(process: Process, queue: WriteQueue): IndexStore {
    return {
      get: (key) => this.values.get(key),
      scan: (from, to, visit) => this.scan(from, to, visit),
      write: (writes, done) => queue.add({ write: () => this.write(writes), done: () => process.run(done) }),
      rewrite: (done) => queue.add({ write: () => (this.freed = []), done: () => process.run(done) }),
      snapshot: () => ({ ...this.copy().open(process, queue), close: () => {} }),
    };
  }

  private copy() {
    const copy = new MemoryStore();
    [copy.values, copy.keys] = [new Map(this.values), [...this.keys]];
    return copy;
  }

  private scan(from: string, to: string, visit: (key: string, value: Uint8Array) => boolean) {
    const { keys } = this;
    const isDown = to < from;
    let index = isDown ? countWhile(keys, (key) => key <= from) - 1 : countWhile(keys, (key) => key < from);
    for (; index >= 0 && index < keys.length; index += isDown ? -1 : 1) {
      const key = keys[index]!;
      if ((isDown ? key <= to : key >= to) || !visit(key, this.values.get(key)!)) return;
    }
  }

  private write(writes: RowWrite[]) {
    for (const [key, value] of writes) {
      const index = countWhile(this.keys, (other) => other < key);
      if (this.values.has(key)) this.freed.push([key, this.values.get(key)!]);
      if (value === undefined) {
        if (this.values.delete(key)) this.keys.splice(index, 1);
      } else {
        if (!this.values.has(key)) this.keys.splice(index, 0, key);
        this.values.set(key, value);
      }
    }
  }
}
