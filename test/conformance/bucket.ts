import { expect, test } from "vitest";
import { openBucket } from "../../packages/bucket/open.ts";
import { defer } from "../../testbed/cleanup.ts";

export async function bucketAt(location: string) {
  const bucket = await openBucket(location);
  defer(() => bucket.close());
  return bucket;
}

const textIn = async (bucket, name) => Buffer.from((await bucket.get(name)).bytes).toString();

/** What every adapter of the port `Bucket` must do. */
export function bucketConformance(newLocation: () => string) {
  test("objects are put, listed, read and deleted, apart from those of other places", async () => {
    const [bucket, other] = [await bucketAt(newLocation()), await bucketAt(newLocation())];
    expect([await bucket.list(), await bucket.get("a")]).toEqual([[], undefined]);
    const bytes = Buffer.alloc(300_000, "\0ÿ\n");
    await bucket.put("a", bytes);
    await bucket.put("b.pack", Buffer.from("b"));
    await other.put("c", Buffer.from("c"));
    expect(bytes.equals((await bucket.get("a"))!.bytes)).toBe(true);
    expect((await bucket.list()).sort()).toEqual(["a", "b.pack"]);
    await bucket.delete("a");
    await bucket.delete("a");
    expect([await bucket.list(), await bucket.get("a")]).toEqual([["b.pack"], undefined]);
  });

  test("a replacement is written only over the version that it names", async () => {
    const bucket = await bucketAt(newLocation());
    const replace = (text, version?) => bucket.replace("a", Buffer.from(text), version);
    const first = await replace("first");
    expect((await bucket.get("a"))!.version).toBe(first);
    expect(await replace("also first")).toBeUndefined();
    const second = await replace("second", first);
    expect(await replace("also second", first)).toBeUndefined();
    expect([await textIn(bucket, "a"), await bucket.list()]).toEqual(["second", ["a"]]);
    await bucket.delete("a");
    expect([await replace("third", second), await bucket.get("a")]).toEqual([undefined, undefined]);
  });
}
