import type { Progress } from "../../../packages/log/entry.ts";
import type { Host } from "../../../packages/log/ports.ts";
import { parentOf, type Tree } from "../../../packages/log/tree.ts";

/** A standby's job in the tree. It sends counts that are durable on a quorum to its parent, in one message a turn. */
export class Aggregator {
  /** `undefined` while this orderer is not in the tree. */
  parent: string | undefined;
  /** How many messages it has sent up. */
  relayed: number = 0;
  private readonly host: Host;
  private readonly id: string;
  private readonly news: Map<number, Progress> = new Map();

  constructor(host: Host, id: string) {
    this.host = host;
    this.id = id;
  }

  follow(tree: Tree | undefined): void {
    this.parent = tree && parentOf(tree, this.id);
  }

  pass(progress: Progress): void {
    if (this.parent === undefined) return;
    if (this.news.size === 0) this.host.later(() => this.send());
    this.news.set(progress[0], progress);
  }

  private send(): void {
    const progress = [...this.news.values()];
    this.news.clear();
    if (this.parent === undefined) return;
    this.relayed++;
    this.host.send(this.parent, { type: "durable", progress });
  }
}
