import { setTimeout as sleep } from "node:timers/promises";
import { type Msg, type NatsConnection, PermissionViolationError, type Status } from "@nats-io/transport-node";
import { within } from "../../primitives/within.ts";
import { tryToConnect } from "./dial.ts";
import { fragmentsOf, Reassembler } from "./fragments.ts";
import { type NatsOptions, Refusal } from "./options.ts";
import { Outflow } from "./outflow.ts";
import { checkVersion, payloadProblem } from "./safety.ts";

const MIB = 1024 * 1024;
const LIMITS = { windowBytes: 4 * MIB, queueBytes: 64 * MIB };
const MAX_PIECE_BYTES = MIB / 2;
const REASSEMBLY_BYTES = 256 * MIB;
const REASSEMBLY_MS = 10_000;
const CLOSE_MS = 1000;
const DIAGNOSE_MS = 1000;

/** How many subjects one shared message can name. */
const PLACES = [0, 1, 2];
/** Fills a place. It is no valid subject. */
const NOBODY = "~";

/**
 * One connection's share of the bus. Whole messages go to `ROOT.whole.SUBJECT`, fragments to `ROOT.part.SUBJECT`.
 * A message for several subjects goes once, to `ROOT.shared.A.B.C`, and each listens for itself in every place.
 */
export class Channel {
  /** Why it cannot reconnect, once that is known. */
  trouble: string | undefined;
  private readonly connection: NatsConnection;
  private readonly root: string;
  private readonly options: NatsOptions;
  private readonly outflow: Outflow;
  private readonly reassembler: Reassembler = new Reassembler(REASSEMBLY_BYTES);
  private readonly timer: NodeJS.Timeout;
  private state: "connected" | "disconnected" | "closed" = "connected";
  private isDiagnosing: boolean = false;
  private dropped: number = 0;
  private lastError: string | undefined;

  constructor(connection: NatsConnection, root: string, options: NatsOptions) {
    this.connection = connection;
    this.root = root;
    this.options = options;
    this.outflow = new Outflow(connection, LIMITS);
    this.timer = setInterval(() => this.tidy(), REASSEMBLY_MS / 2).unref();
    this.watch().catch((error: Error) => options.fail(error));
  }

  publish(subject: string, bytes: Uint8Array): void {
    const { info } = this.connection;
    if (this.state !== "connected" || info === undefined) return;
    const maxBytes = Math.min(info.max_payload, MAX_PIECE_BYTES);
    const isTaken =
      bytes.length <= maxBytes
        ? this.outflow.send(`${this.root}.whole.${subject}`, [bytes], bytes.length)
        : this.outflow.send(`${this.root}.part.${subject}`, fragmentsOf(bytes, maxBytes), bytes.length);
    if (!isTaken) this.dropped++;
  }

  publishToEach(subjects: readonly string[], bytes: Uint8Array): void {
    const { info } = this.connection;
    if (this.state !== "connected" || info === undefined) return;
    if (bytes.length > Math.min(info.max_payload, MAX_PIECE_BYTES)) {
      return subjects.forEach((subject) => this.publish(subject, bytes));
    }
    for (let first = 0; first < subjects.length; first += PLACES.length) {
      const tokens = PLACES.map((place) => tokenOf(subjects[first + place] ?? NOBODY));
      if (!this.outflow.send(`${this.root}.shared.${tokens.join(".")}`, [bytes], bytes.length)) this.dropped++;
    }
  }

  /** For what `publishToEach` sends in one piece. */
  subscribeShared(subject: string, listener: (bytes: Uint8Array) => void): () => void {
    if (this.connection.isClosed()) return () => {};
    const subscriptions = PLACES.map((own) => {
      const tokens = PLACES.map((place) => (place === own ? tokenOf(subject) : "*"));
      return this.listen(`shared.${tokens.join(".")}`, listener);
    });
    return () => subscriptions.forEach((subscription) => subscription.unsubscribe());
  }

  /** At most once at a time for a subject. */
  subscribe(subject: string, listener: (bytes: Uint8Array) => void): () => void {
    if (this.connection.isClosed()) return () => {};
    const whole = this.listen(`whole.${subject}`, listener);
    const parts = this.listen(`part.${subject}`, (fragment) => {
      const message = this.reassembler.add(fragment, performance.now());
      if (message !== undefined) listener(message);
    });
    return () => {
      whole.unsubscribe();
      parts.unsubscribe();
    };
  }

  /** Gives what was published a moment to leave. */
  async close(): Promise<void> {
    const wasConnected = this.state === "connected";
    this.state = "closed";
    clearInterval(this.timer);
    if (wasConnected) await within(CLOSE_MS, this.drain()).catch(() => {});
    this.outflow.reset();
    await this.connection.close();
  }

  private listen(pattern: string, take: (bytes: Uint8Array) => void): { unsubscribe(): void } {
    const callback = (error: Error | null, message: Msg): void => (error ? undefined : take(message.data));
    return this.connection.subscribe(`${this.root}.${pattern}`, { callback });
  }

  private async drain(): Promise<void> {
    while (!this.outflow.isEmpty) await sleep(1);
    await this.connection.flush();
  }

  private async watch(): Promise<void> {
    for await (const status of this.connection.status()) if (this.state !== "closed") this.observe(status);
    const error = await this.connection.closed();
    this.outflow.reset();
    if (this.state !== "closed") throw new Error(`the connection to NATS ended: ${error?.message ?? "it was closed"}`);
  }

  private observe(status: Status): void {
    const { logger } = this.options;
    if (status.type === "disconnect") {
      if (this.state === "connected") logger.warn({ channel: this.root, server: status.server }, "NATS disconnected");
      this.state = "disconnected";
      this.outflow.reset();
      if (!this.isDiagnosing) void this.diagnose();
    } else if (status.type === "reconnect" && this.state !== "connected") {
      logger.info({ channel: this.root, server: status.server }, "NATS reconnected");
      this.state = "connected";
      this.lastError = this.trouble = undefined;
      checkVersion(this.connection.info, this.options);
      const problem = payloadProblem(this.connection.info);
      if (problem !== undefined) logger.error({ channel: this.root, problem }, "NATS's max_payload was lowered");
    } else if (status.type === "error") {
      this.complain(status.error);
    }
  }

  /** The client retries for ever, and tells nobody why a try failed. A connection of our own finds out. */
  private async diagnose(): Promise<void> {
    const isAway = (): boolean => this.state === "disconnected";
    const logged = new Set<string>();
    this.isDiagnosing = true;
    while (await sleep(DIAGNOSE_MS, undefined, { ref: false }).then(isAway)) {
      const error = await tryToConnect(this.options);
      if (error === undefined || !isAway()) continue;
      this.trouble = error.message;
      if (logged.has(error.message)) continue;
      logged.add(error.message);
      const level = error instanceof Refusal ? "error" : "warn";
      this.options.logger[level]({ channel: this.root, reason: error.message }, "cannot reconnect to NATS");
    }
    this.isDiagnosing = false;
  }

  private complain(error: Error): void {
    // Asking the system account about fsync is allowed to fail.
    if (error instanceof PermissionViolationError && error.subject.startsWith("$SYS.")) return;
    if (error instanceof PermissionViolationError) {
      this.options.fail(new Error(`this NATS user lacks a permission that Weftlog needs: ${error.message}`));
    } else if (error.message !== this.lastError) {
      this.lastError = error.message;
      this.options.logger.error({ channel: this.root, reason: error.message }, "NATS reported an error");
    }
  }

  private tidy(): void {
    this.reassembler.expire(performance.now() - REASSEMBLY_MS);
    if (this.dropped === 0) return;
    this.options.logger.warn({ channel: this.root, messages: this.dropped }, "NATS is too slow: messages dropped");
    this.dropped = 0;
  }
}

function tokenOf(subject: string): string {
  return subject.replaceAll(".", ":");
}
