import { setTimeout as sleep } from "node:timers/promises";
import { type Msg, type NatsConnection, PermissionViolationError, type Status } from "@nats-io/transport-node";
import { within } from "../../primitives/abort.ts";
import { tryToConnect } from "./dial.ts";
import { fragmentsOf, Reassembler } from "./fragments.ts";
import { type NatsOptions, NatsRefusal } from "./options.ts";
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
/** Fills an unused place of a shared message. It is not a valid subject, so nobody listens for it. */
const NOBODY = "~";

/**
 * One NATS connection of the bus. Whole messages go to `ROOT.whole.SUBJECT`, and fragments to `ROOT.part.SUBJECT`. A
 * message for several subjects is sent once, to `ROOT.shared.A.B.C`, so A subscribes to `A.*.*`, `*.A.*` and `*.*.A`.
 */
export class NatsChannel {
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
    this.timer = setInterval(() => this.sweep(), REASSEMBLY_MS / 2).unref();
    this.watch().catch((error: Error) => options.fail(error));
  }

  publish(subject: string, bytes: Uint8Array): void {
    const maxBytes = this.maxPieceBytes();
    if (maxBytes === undefined) return;
    const isTaken =
      bytes.length <= maxBytes
        ? this.outflow.send(`${this.root}.whole.${subject}`, [bytes], bytes.length)
        : this.outflow.send(`${this.root}.part.${subject}`, fragmentsOf(bytes, maxBytes), bytes.length);
    if (!isTaken) this.dropped++;
  }

  publishToEach(subjects: readonly string[], bytes: Uint8Array): void {
    if (bytes.length > (this.maxPieceBytes() ?? -1)) return subjects.forEach((subject) => this.publish(subject, bytes));
    for (let first = 0; first < subjects.length; first += PLACES.length) {
      const tokens = PLACES.map((place) => tokenOf(subjects[first + place] ?? NOBODY));
      if (!this.outflow.send(`${this.root}.shared.${tokens.join(".")}`, [bytes], bytes.length)) this.dropped++;
    }
  }

  /** Subscribes to what `publishToEach` sends in one piece. */
  subscribeShared(subject: string, listener: (bytes: Uint8Array) => void): (() => void)[] {
    const tokensFor = (own: number): string[] => PLACES.map((place) => (place === own ? tokenOf(subject) : "*"));
    return PLACES.map((own) => this.listen(`shared.${tokensFor(own).join(".")}`, listener));
  }

  /** Returns the functions that unsubscribe. A subject may have one listener only, since fragments are joined once. */
  subscribe(subject: string, listener: (bytes: Uint8Array) => void): (() => void)[] {
    const join = (fragment: Uint8Array): void => {
      const message = this.reassembler.add(fragment, performance.now());
      if (message !== undefined) listener(message);
    };
    return [this.listen(`whole.${subject}`, listener), this.listen(`part.${subject}`, join)];
  }

  /** Waits up to `CLOSE_MS` for what was published to be sent. */
  async close(): Promise<void> {
    const wasConnected = this.state === "connected";
    this.state = "closed";
    clearInterval(this.timer);
    if (wasConnected) await within(CLOSE_MS, this.drain()).catch(() => {});
    this.outflow.reset();
    await this.connection.close();
  }

  /** `undefined` while nothing can be sent. */
  private maxPieceBytes(): number | undefined {
    const { info } = this.connection;
    return this.state === "connected" && info !== undefined ? Math.min(info.max_payload, MAX_PIECE_BYTES) : undefined;
  }

  private listen(pattern: string, take: (bytes: Uint8Array) => void): () => void {
    if (this.connection.isClosed()) return () => {};
    const callback = (error: Error | null, message: Msg): void => (error ? undefined : take(message.data));
    const subscription = this.connection.subscribe(`${this.root}.${pattern}`, { callback });
    return () => subscription.unsubscribe();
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
      this.reportError(status.error);
    }
  }

  /** The NATS client reconnects for ever, and never says why a try failed. So this opens a test connection to see. */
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
      const level = error instanceof NatsRefusal ? "error" : "warn";
      this.options.logger[level]({ channel: this.root, reason: error.message }, "cannot reconnect to NATS");
    }
    this.isDiagnosing = false;
  }

  private reportError(error: Error): void {
    // Asking the system account about fsync is allowed to fail.
    if (error instanceof PermissionViolationError && error.subject.startsWith("$SYS.")) return;
    if (error instanceof PermissionViolationError) {
      this.options.fail(new Error(`this NATS user lacks a permission that Weftlog needs: ${error.message}`));
    } else if (error.message !== this.lastError) {
      this.lastError = error.message;
      this.options.logger.error({ channel: this.root, reason: error.message }, "NATS reported an error");
    }
  }

  private sweep(): void {
    this.reassembler.expire(performance.now() - REASSEMBLY_MS);
    if (this.dropped === 0) return;
    this.options.logger.warn({ channel: this.root, messages: this.dropped }, "NATS is too slow: messages dropped");
    this.dropped = 0;
  }
}

function tokenOf(subject: string): string {
  return subject.replaceAll(".", ":");
}
