import type { Message } from "../packages/log/messages.ts";
import type { Host } from "../packages/log/ports.ts";

/** A host whose clocks stand still, and whose tasks wait, until a test moves them. */
export class ManualHost implements Host {
  monotonic = 0;
  wall = 0;
  readonly sent: Message[] = [];
  readonly events: string[] = [];
  readonly failures: string[] = [];
  private readonly tasks: (() => void)[] = [];

  monotonicMs = () => this.monotonic;
  wallMs = () => this.wall;
  random = () => 0.5;
  send: Host["send"] = (_to, message) => void this.sent.push(message);
  soon = (task: () => void) => void this.tasks.push(task);
  later = this.soon;
  note: Host["note"] = (_level, event) => void this.events.push(event);
  fail = (reason: string) => void this.failures.push(reason);

  /** Runs the waiting tasks, and those that they add. */
  drain() {
    while (this.tasks.length > 0) this.tasks.shift()!();
  }
}
