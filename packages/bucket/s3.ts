import {
  DeleteObjectCommand,
  GetObjectCommand,
  HeadObjectCommand,
  paginateListObjectsV2,
  PutObjectCommand,
  S3Client,
  S3ServiceException,
} from "@aws-sdk/client-s3";
import type { Bucket, StoredObject } from "./bucket.ts";

/** A request fails after this much silence. Without it, a server that hangs would stop a backup for good. */
const SILENCE_MS = 20_000;
/** The HTTP statuses of a conditional write that lost. */
const LOST = [404, 409, 412];

/** A bucket of S3, or of a server that speaks its protocol. The usual `AWS_*` variables say where, and who asks. */
export class S3Bucket implements Bucket {
  readonly location: string;
  private readonly client: S3Client;
  private readonly bucket: string;
  private readonly prefix: string;

  constructor(location: string, bucket: string, prefix: string) {
    const { env } = process;
    // It warns that its later releases need a newer Node. Ours is pinned, and the text would break a log of JSON lines.
    env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";
    this.location = location;
    this.bucket = bucket;
    this.prefix = prefix;
    this.client = new S3Client({
      region: env.AWS_REGION || env.AWS_DEFAULT_REGION || "us-east-1",
      followRegionRedirects: true,
      // Other servers than S3 seldom have a host name for each bucket.
      forcePathStyle: Boolean(env.AWS_ENDPOINT_URL || env.AWS_ENDPOINT_URL_S3),
      // The SDK would compute these in JavaScript, on the event loop. Callers keep checksums of their own.
      requestChecksumCalculation: "WHEN_REQUIRED",
      responseChecksumValidation: "WHEN_REQUIRED",
      requestHandler: { connectionTimeout: SILENCE_MS, socketTimeout: SILENCE_MS },
    });
  }

  get(name: string): Promise<StoredObject | undefined> {
    return this.ask(name, async (at) => {
      const found = await this.client.send(new GetObjectCommand(at)).catch((error: Error) => {
        if (error.name !== "NoSuchKey") throw error;
      });
      return found ? { bytes: await found.Body!.transformToByteArray(), version: found.ETag! } : undefined;
    });
  }

  async put(name: string, Body: Uint8Array): Promise<void> {
    await this.ask(name, (at) => this.client.send(new PutObjectCommand({ ...at, Body })));
  }

  /** Some servers ignore conditions. The look before the write leaves those only a moment in which two writers can race. */
  replace(name: string, Body: Uint8Array, version: string | undefined): Promise<string | undefined> {
    const condition = version === undefined ? { IfNoneMatch: "*" } : { IfMatch: version };
    return this.ask(name, async (at) => {
      if ((await this.client.send(new HeadObjectCommand(at)).catch(unlessLost))?.ETag !== version) return undefined;
      const written = await this.client
        .send(new PutObjectCommand({ ...at, Body, ...condition }))
        .catch((error: Error) => {
          if (error.name === "NoSuchBucket") throw error;
          return unlessLost(error);
        });
      return written?.ETag;
    });
  }

  async delete(name: string): Promise<void> {
    await this.ask(name, (at) => this.client.send(new DeleteObjectCommand(at)));
  }

  list(): Promise<string[]> {
    return this.ask("", async ({ Bucket, Key: Prefix }) => {
      const names: string[] = [];
      for await (const page of paginateListObjectsV2({ client: this.client }, { Bucket, Prefix, Delimiter: "/" }))
        for (const { Key } of page.Contents ?? []) if (Key !== Prefix) names.push(Key!.slice(Prefix.length));
      return names;
    });
  }

  close(): void {
    this.client.destroy();
  }

  /** The SDK's errors do not say what they are about, and some have no message. */
  private async ask<Value>(
    name: string,
    request: (at: { Bucket: string; Key: string }) => Promise<Value>,
  ): Promise<Value> {
    try {
      return await request({ Bucket: this.bucket, Key: this.prefix + name });
    } catch (cause) {
      const { message, code, name: kind } = cause as NodeJS.ErrnoException;
      throw new Error(`s3://${this.bucket}/${this.prefix}${name}: ${message || code || kind}`, { cause });
    }
  }
}

function unlessLost(error: unknown): undefined {
  if (!(error instanceof S3ServiceException && LOST.includes(error.$metadata.httpStatusCode!))) throw error;
}
