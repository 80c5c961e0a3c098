import type { Bucket } from "./bucket.ts";
import { FolderBucket } from "./folder.ts";

/** `location` is `s3://BUCKET/PREFIX` or a folder. It sends no request, so it works while the bucket is down. */
export async function openBucket(location: string): Promise<Bucket> {
  if (!/^[a-z][a-z0-9+.-]+:/i.test(location)) return new FolderBucket(location);
  const [, bucket, prefix = ""] = /^s3:\/\/([^/]+)\/*(.*?)\/*$/i.exec(location) ?? [];
  if (bucket === undefined) throw new Error(`${location} is neither s3://BUCKET/PREFIX nor a folder.`);
  // The AWS SDK takes long to load, and most servers never need it.
  const { S3Bucket } = await import("./s3.ts");
  return new S3Bucket(location, bucket, prefix && `${prefix}/`);
}
