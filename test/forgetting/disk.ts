import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { startSingleProcess, type SingleProcessOptions } from "../../apps/embedded/single-process.ts";
import { localClient } from "../../apps/gateway/socket/local-client.ts";
import { SECTOR_BYTES, STAMP_BYTES } from "../../packages/log/journal/format.ts";
import { connect } from "../../packages/sdk/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { runCli } from "../../testbed/cli.ts";
import { scratchDir } from "../../testbed/scratch.ts";

export function filesUnder(folder: string) {
  const paths = readdirSync(folder, { recursive: true, encoding: "utf8" }).map((name) => join(folder, name));
  return paths.filter((path) => statSync(path, { throwIfNoEntry: false })?.isFile()).sort();
}

export function logFiles(data: string) {
  return filesUnder(join(data, "log")).filter((path) => path.endsWith(".mdb"));
}

/** A journal's is given without the stamp at the start of each sector, which may stand in the middle of a text. */
function contentOf(path: string) {
  const bytes = readFileSync(path);
  if (basename(path) !== "journal") return bytes;
  let length = 0;
  for (let at = 0; at < bytes.length; at += SECTOR_BYTES)
    length += bytes.copy(bytes, length, Math.min(at + STAMP_BYTES, bytes.length), at + SECTOR_BYTES);
  return bytes.subarray(0, length);
}

/** A running server may unlink a file between its listing and its reading. */
export function filesWith(folder: string, text: string) {
  return filesUnder(folder).filter((path) => {
    try {
      return contentOf(path).includes(text);
    } catch (error) {
      if (error.code === "ENOENT") return false;
      throw error;
    }
  });
}

/** Flips one bit in each place that has the text, in place, and says how many there were. */
export function flipWhere(paths: string[], text: string) {
  let flips = 0;
  for (const path of paths) {
    const bytes = readFileSync(path);
    for (let at = bytes.indexOf(text); at >= 0; at = bytes.indexOf(text, at), flips++) bytes[at]! ^= 1;
    writeFileSync(path, bytes, { flag: "r+" });
  }
  return flips;
}

/** The single process inside the test's own, with its log at hand. */
export async function embed(options: Partial<SingleProcessOptions> = {}) {
  const events: string[] = [];
  const note = (_fields, message) => void events.push(message);
  const data = options.data ?? scratchDir();
  const server = await startSingleProcess({
    ...options,
    data,
    logger: { debug: note, info: note, warn: note, error: note },
  });
  const client = await localClient(server.service, server.adminToken, { onClose: () => server.close() });
  defer(() => client.close());
  return { client, data, events };
}

export async function clientOf({ url, token }, options = {}) {
  const client = await connect({ url, token, ...options });
  defer(() => client.close());
  return client;
}

export async function makeBook(client, tenant: string, name: string, settings = {}) {
  await client.tenant(tenant).create();
  const book = client.tenant(tenant).book(name);
  await book.create(settings);
  return book;
}

/** Runs a command against a server, and gives its JSON. */
export async function ask({ url, token }, ...args: string[]) {
  const { code, stdout, stderr } = await runCli([...args, "--json"], {
    env: { WEFTLOG_URL: url, WEFTLOG_TOKEN: token },
  });
  if (code !== 0) throw new Error(stderr);
  return JSON.parse(stdout);
}

export const NO_SERVER = { url: "", token: "" };
