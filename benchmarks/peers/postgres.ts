import { chownSync, realpathSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Child, succeed } from "../../testbed/child.ts";
import { defer } from "../../testbed/cleanup.ts";
import { freePort } from "../../testbed/ports.ts";
import { provideProgram } from "../harness/provide.ts";

const NOBODY = { uid: 65534, gid: 65534 };

/** A PostgreSQL that syncs before it answers, with room enough that no checkpoint or eviction slows it. */
export async function startPostgres(dir: string): Promise<{ url: string; version: string }> {
  const postgres = realpathSync(await provideProgram("postgres"));
  // It refuses to run as root.
  const user = process.getuid?.() === 0 ? NOBODY : undefined;
  if (user !== undefined) chownSync(dir, user.uid, user.gid);
  const password = crypto.randomUUID();
  const [data, passwordFile] = [join(dir, "data"), join(dir, "password")];
  writeFileSync(passwordFile, password);
  const login = ["--username=bench", "--auth=scram-sha-256", `--pwfile=${passwordFile}`];
  const initdb = join(dirname(postgres), "initdb");
  await succeed(initdb, ["-D", data, "--no-locale", "--encoding=UTF8", ...login], { cwd: dir, user });
  const settings = {
    listen_addresses: "127.0.0.1",
    port: await freePort(),
    unix_socket_directories: "",
    fsync: "on",
    synchronous_commit: "on",
    shared_buffers: "512MB",
    max_wal_size: "4GB",
    max_connections: 200,
  };
  const args = Object.entries(settings).flatMap(([name, value]) => ["-c", `${name}=${value}`]);
  const child = new Child(postgres, ["-D", data, ...args], { cwd: dir, user });
  // SIGKILL would leave its shared memory behind.
  defer(() => child.process.kill("SIGINT") && child.exited);
  await child.printed(/ready to accept connections/);
  return {
    url: `postgresql://bench:${password}@127.0.0.1:${settings.port}/postgres`,
    version: /PostgreSQL ([\d.]+)/.exec(child.output())?.[1] ?? "",
  };
}
