/** Servers that speak S3, on loopback. They end with the test. */
import { once } from "node:events";
import { createServer, type IncomingMessage, request } from "node:http";
import { createRequire } from "node:module";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { CreateBucketCommand, PutObjectCommand, S3Client } from "@aws-sdk/client-s3";
import { Child } from "./child.ts";
import { defer } from "./cleanup.ts";
import { freePort } from "./ports.ts";
import { programPath, TESTS_SEAWEEDFS } from "./programs.ts";
import { scratchDir } from "./scratch.ts";
import { until } from "./until.ts";

export type S3Kind = "s3rver" | "SeaweedFS";

export const S3_KINDS: readonly S3Kind[] = TESTS_SEAWEEDFS ? ["s3rver", "SeaweedFS"] : ["s3rver"];

const Bucket = "backups";
/** s3rver knows no other keys. With keys given, the AWS SDK looks for none elsewhere. */
const KEYS = { AWS_ACCESS_KEY_ID: "S3RVER", AWS_SECRET_ACCESS_KEY: "S3RVER" };
const SETTINGS = {
  ...KEYS,
  AWS_REGION: "us-east-1",
  AWS_EC2_METADATA_DISABLED: "true",
  AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: "true",
};

export interface S3 {
  port: number;
  /** An `s3://` URL with a prefix that is not in use. */
  newLocation(): string;
}

/** Until the test ends, the `AWS_*` variables of this process and of its new children name this server and no other. */
export async function startS3(kind: S3Kind): Promise<S3> {
  const port = await freePort();
  const child = await (kind === "s3rver" ? startS3rver(port) : startSeaweedFs(port));
  const before = Object.entries(process.env).filter(([name]) => name.startsWith("AWS_"));
  const setVariables = (entries: [string, string | undefined][]): void => {
    for (const name of Object.keys(process.env)) if (name.startsWith("AWS_")) delete process.env[name];
    Object.assign(process.env, Object.fromEntries(entries));
  };
  setVariables(Object.entries({ ...SETTINGS, AWS_ENDPOINT_URL: `http://127.0.0.1:${port}` }));
  defer(() => setVariables(before));
  const client = new S3Client({ forcePathStyle: true, maxAttempts: 1 });
  await until(`${kind} to store an object`, async () => {
    if (!child.running) throw new Error(`${kind} has ended:\n${child.output()}`);
    await client.send(new CreateBucketCommand({ Bucket })).catch(() => {});
    return client.send(new PutObjectCommand({ Bucket, Key: "probe", Body: Buffer.from("probe") })).catch(() => {});
  });
  client.destroy();
  let prefixes = 0;
  return { port, newLocation: () => `s3://${Bucket}/prefix-${++prefixes}` };
}

async function startS3rver(port: number): Promise<Child> {
  const main = createRequire(import.meta.url).resolve("s3rver/bin/s3rver.js");
  const flags = ["--directory", scratchDir(), "--address", "127.0.0.1", "--port", `${port}`, "--silent"];
  return new Child(process.execPath, [main, ...flags]);
}

async function startSeaweedFs(port: number): Promise<Child> {
  const folder = scratchDir();
  const flags = [`-dir=${folder}`, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3"];
  flags.push(`-s3.port=${port}`, "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64", "-volume.max=0");
  flags.push(`-filer.localSocket=${folder}/filer.sock`, `-s3.localSocket=${folder}/s3.sock`, "-master.peers=none");
  for (const role of ["master", "volume", "filer"]) flags.push(`-${role}.port=${await freePort()}`);
  for (const role of ["master", "volume", "filer", "s3"]) flags.push(`-${role}.port.grpc=${await freePort()}`);
  return new Child(programPath("weed"), ["server", ...flags], { cwd: folder, env: KEYS });
}

export interface S3Gate {
  /** For a server that is to reach the bucket through the gate. */
  env: Record<string, string>;
  /** While it is set, the requests whose method and path match are refused. */
  refuses: RegExp | undefined;
  /**
   * Resolves when requests have come whose methods and paths match these, in turn. The last is never answered. If it
   * `lands`, the bucket has carried it out, and otherwise the bucket never sees it.
   */
  catch(patterns: RegExp[], lands: boolean): Promise<void>;
}

/** Stands in front of the server, so that a test can stop a writer at one request. */
export async function startS3Gate({ port }: S3): Promise<S3Gate> {
  let trap: { patterns: RegExp[]; lands: boolean; spring: () => void } | undefined;
  const gate = createServer((incoming, outgoing) => {
    const { method, url: path, headers } = incoming;
    if (handle.refuses?.test(`${method} ${path}`)) return void outgoing.writeHead(403).end();
    if (trap?.patterns[0]!.test(`${method} ${path}`)) trap.patterns = trap.patterns.slice(1);
    const caught = trap?.patterns.length === 0 ? trap : undefined;
    if (caught !== undefined) trap = undefined;
    if (caught?.lands === false) return caught.spring();
    const relay = async (): Promise<void> => {
      // S3 stores an object whole or not at all, and s3rver would store a part.
      const body = await buffer(incoming);
      const sent = request({ host: "127.0.0.1", port, method, path, headers }).end(body);
      const [reply] = (await once(sent, "response")) as [IncomingMessage];
      const answer = await buffer(reply);
      if (caught !== undefined) caught.spring();
      else outgoing.writeHead(reply.statusCode!, reply.headers).end(answer);
    };
    relay().catch(() => outgoing.destroy());
  });
  await once(gate.listen(0, "127.0.0.1"), "listening");
  defer(() => gate.close().closeAllConnections());
  const handle: S3Gate = {
    refuses: undefined,
    env: { AWS_ENDPOINT_URL: `http://127.0.0.1:${(gate.address() as AddressInfo).port}` },
    catch: (patterns, lands) => new Promise((spring) => (trap = { patterns, lands, spring })),
  };
  return handle;
}
