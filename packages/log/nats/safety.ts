/** Checks that NATS can keep a metalog: its servers are recent, sync every write, and take large enough messages. */
import type { NatsConnection, ServerInfo } from "@nats-io/transport-node";
import { MAX_ENTRY_BYTES } from "../entry.ts";
import { type NatsOptions, NatsRefusal, refuseUnsafe } from "./options.ts";
import { gatherReports, type Varz } from "./reports.ts";
import { keepTrying } from "./retry.ts";
import { isSupportedVersion, OLDEST_VERSION } from "./version.ts";

/** Room for an entry's headers, which count towards a server's `max_payload`. */
export const HEADER_BYTES: number = 256;
const RECHECK_MS = 10_000;
const RECHECK_UNSAFE_MS = 1000;
const SYNC_SETTING = '"jetstream { sync_interval: always }"';

interface Finding {
  /** What is known to be wrong. */
  unsafe: string | undefined;
  /** What could not be verified. */
  unseen: string | undefined;
  /** Whether the servers that did not report may still do so, with no change of flags. */
  isPending: boolean;
}

export function checkVersion(server: ServerInfo | undefined, options: NatsOptions): void {
  const problem = server && versionProblem(server);
  if (problem !== undefined) refuseUnsafe(options, problem);
}

export function payloadProblem(server: ServerInfo | undefined): string | undefined {
  const neededBytes = MAX_ENTRY_BYTES + HEADER_BYTES;
  if (server === undefined || server.max_payload >= neededBytes) return undefined;
  const problem = `NATS server ${server.server_name} has a max_payload of ${server.max_payload} bytes`;
  return `${problem}, and the metalog needs ${neededBytes}, the default. Raise it, for the server and the account.`;
}

/** Verifies that every running server syncs every write, at the start and again while entries are appended. */
export class SyncCheck {
  readonly connection: NatsConnection;
  private readonly options: NatsOptions;
  private unsafe: string | undefined;
  private checked: { server: string | undefined; atMs: number } = { server: undefined, atMs: 0 };
  private isChecking: boolean = false;

  constructor(connection: NatsConnection, options: NatsOptions) {
    this.connection = connection;
    this.options = options;
  }

  /** Waits for monitoring ports that may yet answer, and refuses a NATS that is unsafe or cannot be verified. */
  verify(): Promise<void> {
    const { options } = this;
    return keepTrying("waiting to verify that NATS syncs every write", options, async () => {
      const { unsafe, unseen, isPending } = await this.inspect();
      if (unsafe === undefined && isPending && !options.allowUnsafe) throw new Error(unseen);
      const problem = unsafe ?? unseen;
      if (problem !== undefined) refuseUnsafe(options, problem);
    });
  }

  /** Why nothing may be appended, if a server has restarted unsafe. It uses the last check, and may start the next. */
  hazard(): string | undefined {
    const { server, atMs } = this.checked;
    const isOld = performance.now() - atMs > (this.unsafe === undefined ? RECHECK_MS : RECHECK_UNSAFE_MS);
    const isDue = isOld || server !== this.connection.info?.server_id;
    if (isDue && !this.isChecking && !this.options.allowUnsafe) void this.recheck();
    return this.unsafe;
  }

  /** If some server does not report, and none is seen to be unsafe, the last result stands. */
  private async recheck(): Promise<void> {
    this.isChecking = true;
    const finding = await this.inspect().catch(() => undefined);
    if (finding !== undefined) this.unsafe = finding.unsafe ?? (finding.unseen && this.unsafe);
    this.isChecking = false;
  }

  private async inspect(): Promise<Finding> {
    this.checked = { server: this.connection.info?.server_id, atMs: performance.now() };
    const { servers, pending, faults } = await gatherReports(this.connection, this.options.monitors ?? []);
    const unsafe = servers.map((server) => versionProblem(server) ?? syncProblem(server)).find(Boolean);
    const running = 1 + Math.max(0, ...servers.map(({ remotes }) => remotes));
    if (servers.length >= running) return { unsafe, unseen: undefined, isPending: false };
    const names = servers.map(({ server_name }) => server_name).join(", ");
    const unseen = [
      "cannot verify that every NATS server fsyncs every write, so a power cut might undo the metalog.",
      ...(servers.length > 0 ? [`Of ${running} servers, only these reported: ${names}.`] : []),
      ...faults,
      `Give each server ${SYNC_SETTING} and an http_port, and list them all in --nats-monitor.`,
    ];
    return { unsafe, unseen: unseen.join(" "), isPending: servers.length + pending >= running };
  }
}

/** Checks the version and the `max_payload` that the connected server announces. */
export function checkServer({ info }: NatsConnection, options: NatsOptions): void {
  checkVersion(info, options);
  const problem = payloadProblem(info);
  if (problem !== undefined) throw new NatsRefusal(problem);
}

function versionProblem({ server_name, version }: Pick<Varz, "server_name" | "version">): string | undefined {
  if (isSupportedVersion(version)) return undefined;
  const problem = `NATS server ${server_name} is version ${version}, too old to keep a durable metalog.`;
  return `${problem} Upgrade it to ${OLDEST_VERSION} or later.`;
}

function syncProblem({ server_name, jetstream }: Varz): string | undefined {
  if (jetstream?.config === undefined || jetstream.config.sync_always === true) return undefined;
  const problem = `NATS server ${server_name} does not fsync every write, so a power cut can undo the metalog.`;
  return `${problem} Give it ${SYNC_SETTING}.`;
}
