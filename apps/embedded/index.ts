import type { Client, ClientOptions } from "../../packages/sdk/index.ts";
import { checkInteger } from "../../packages/sdk/internal/checks.ts";
import { Metrics } from "../../packages/telemetry/metrics.ts";
import { invalid } from "../../packages/wire/errors.ts";
import { localClient } from "../gateway/socket/local-client.ts";
import { startSingleProcess } from "./single-process.ts";

export interface OpenOptions extends Pick<ClientOptions, "onWarning"> {
  /** The data directory. It is made if it is missing, and locked until `close`. */
  data: string;
  /** The most that the record cache may hold. 64 MiB by default. */
  cacheBytes?: number | undefined;
  /** The most disk that auxiliary data may take. 256 MiB by default. */
  auxBytes?: number | undefined;
  /** How soon what was erased or deleted leaves every file. 24 hours by default. */
  eraseWithinMs?: number | undefined;
  /** A folder or `s3://BUCKET/PREFIX`, to back up to continuously. */
  backupTo?: string | undefined;
}

/** Runs Weftlog inside this process, and returns a client with the admin's rights. Closing the client stops it. */
export async function open(options: OpenOptions): Promise<Client> {
  const { data, cacheBytes, auxBytes, eraseWithinMs, backupTo, onWarning, ...unknown } = options ?? {};
  if (typeof data !== "string" || data === "") throw invalid("data", "must be the path of a directory");
  checkInteger("cacheBytes", cacheBytes, 0);
  checkInteger("auxBytes", auxBytes, 0);
  checkInteger("eraseWithinMs", eraseWithinMs, 1000);
  if (backupTo !== undefined && (typeof backupTo !== "string" || backupTo === ""))
    throw invalid("backupTo", "must be a folder or s3://BUCKET/PREFIX");
  if (onWarning !== undefined && typeof onWarning !== "function") throw invalid("onWarning", "must be a function");
  for (const name of Object.keys(unknown)) throw invalid(name, "is not an option of open()");
  const metrics = new Metrics();
  const server = await startSingleProcess({ metrics, data, cacheBytes, auxBytes, eraseWithinMs, backupTo }).catch(
    (error: unknown) => {
      metrics.close();
      throw error;
    },
  );
  // Calls then fail as `unavailable`, which does not say why.
  void server.failed.then((error) => process.emitWarning(`Weftlog has stopped: ${error.message}`));
  return localClient(server.service, server.adminToken, {
    onWarning,
    onClose: () => server.close().finally(() => metrics.close()),
  });
}
