import { rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { until } from "../../testbed/until.ts";
import { collect, dataOf } from "../client/records.ts";
import { embed, filesWith } from "../forgetting/disk.ts";
import { FORMATS, unpackSample } from "./sample.ts";

describe.each(FORMATS)("format %i", (format) => {
  test.each(["index", "checkpoint"])("the rows of its %s are counted, and fall due", async (source) => {
    const data = join(unpackSample(format, "deadlines"), "data");
    if (source === "checkpoint") rmSync(join(data, "index"), { recursive: true });
    const { client } = await embed({ data });
    const acme = client.tenant("acme");
    const held = () => Promise.all(["inherits", "none", "age", "size"].map((name) => dataOf(acme.book(name).read())));
    // The sample is years old, and nothing ages until that is confirmed.
    expect(await acme.usage()).toMatchObject({
      books: 4,
      tokens: 3,
      metadataBytes: Buffer.byteLength('{"owner":"é"}'),
    });

    await client.confirmClock();
    await acme.book("size").append({ data: 3 });
    await until("the trims", async () => (await held()).flat().length === 4);
    expect(await held()).toEqual([[], [1, 2], [], [2, 3]]);
    await until("the revocation", async () => (await acme.usage()).tokens === 2);
    expect(await collect(acme.tokens.list())).toHaveLength(2);

    await client.reclaim();
    expect(filesWith(data, "a book of a deleted tenant")).toEqual([]);
  });
});
