/** The nats-server of a local cluster. */
import { spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { writeDurably } from "../../../packages/log/disk/data-directory.ts";
import { isSupportedVersion, OLDEST_VERSION } from "../../../packages/log/nats/version.ts";
import { packageFile } from "../../../packages/primitives/package-files.ts";
import { CommandFailure } from "../terminal/failure.ts";
import { printable } from "../terminal/printable.ts";
import type { ClusterChildren } from "./children.ts";

const PROGRAM = "nats-server";

/** The environment variables that point a role at this server. */
export type NatsVariables = Record<string, string>;

export function findNatsServer(): string {
  const named = process.env.WEFTLOG_NATS_SERVER || undefined;
  const onPath = (name: string): string[] =>
    (process.env.PATH ?? "").split(delimiter).map((each) => resolve(each, name));
  const usual = (): string[] => [...onPath(PROGRAM), packageFile(join(".tools", "bin", PROGRAM))];
  const candidates = named === undefined ? usual() : [resolve(named), ...onPath(named)];
  let reason = named ? `WEFTLOG_NATS_SERVER is ${named}, which cannot be run` : `there is no ${PROGRAM} on PATH`;
  for (const path of candidates) {
    const { status, stdout } = spawnSync(path, ["--version"], { encoding: "utf8", timeout: 10_000 });
    if (status !== 0) continue;
    if (isSupportedVersion(stdout)) return path;
    reason = `${path} is too old: it says "${printable(stdout.trim().slice(0, 80))}"`;
  }
  throw new CommandFailure(
    `${reason}.\nA cluster needs ${PROGRAM} ${OLDEST_VERSION} or later (https://nats.io/download), on PATH or in ` +
      "WEFTLOG_NATS_SERVER. In a checkout, `npm run programs -- nats-server` fetches it.",
  );
}

/** Starts the server. The returned function gives `undefined` until the server listens. */
export function startNats(children: ClusterChildren, path: string, directory: string): () => NatsVariables | undefined {
  const ports = join(directory, "ports");
  rmSync(ports, { recursive: true, force: true });
  mkdirSync(ports, { recursive: true, mode: 0o700 });
  const token = `wl_nats_${randomBytes(24).toString("hex")}`;
  // The paths are relative, so that the user's directory name never has to be quoted.
  const configuration = `server_name: weftlog
host: 127.0.0.1
port: -1
http_port: -1
no_fast_producer_stall: true
ports_file_dir: "ports"
authorization { token: "${token}" }
jetstream { store_dir: ".", sync_interval: always }
`;
  writeDurably(join(directory, "nats.conf"), configuration);
  children.start({ role: "nats", name: "nats", command: [path, "--config", "nats.conf"], cwd: directory });
  return () => {
    const [file] = readdirSync(ports);
    const announced = file === undefined ? "" : readFileSync(join(ports, file), "utf8");
    const [url, monitor] = ["nats", "http"].map(
      (scheme) => new RegExp(`"(${scheme}://[\\d.:]+)"`).exec(announced)?.[1],
    );
    return url && monitor ? { WEFTLOG_NATS: url, WEFTLOG_NATS_MONITOR: monitor, WEFTLOG_NATS_TOKEN: token } : undefined;
  };
}
