import { expect } from "vitest";
import type { Command } from "../../packages/vlog/index/commands.ts";
import { commandPart } from "../../packages/vlog/index/frame-header.ts";
import type { Decision } from "../../packages/vlog/index/log-index.ts";
import { keyOfName, streamKey } from "../../packages/vlog/index/store/keys.ts";
import { countProducers, usageOf } from "../../packages/vlog/index/usage.ts";
import type { IndexQuery } from "../../packages/vlog/read/page-read.ts";
import { admit } from "../../packages/vlog/write/admit.ts";
import { textOf } from "../../packages/wire/bytes.ts";
import { FrameBuilder } from "../../packages/wire/frame.ts";
import { type Page, PageReader } from "../../packages/wire/page.ts";
import { unpackRefusals } from "../../packages/wire/refusals.ts";
import { type Append, type Frame, Model } from "./model.ts";
import { Rig, SHARDS } from "./rig.ts";

/** Does everything to the index and to the model, and expects the same of both. */
export class Pair {
  readonly rig: Rig;
  readonly model: Model;
  /** The outcomes and codes met, by which a test shows that it reached them. */
  readonly seen = new Set<unknown>();

  constructor(rig = new Rig()) {
    this.rig = rig;
    this.model = new Model(rig.time);
  }

  open(tenant: number, ...books: string[]) {
    this.command(tenant, { type: "openTenant", name: `tenant ${tenant}`, settings: {} });
    for (const book of books) this.command(tenant, { type: "createBook", book, settings: {} });
    return this;
  }

  command(tenant: number, command: Command) {
    expect(summaryOf(this.rig.write([commandPart(tenant, command)])[0]!)).toEqual(this.model.command(tenant, command));
  }

  append(frames: Frame[], segment = 1) {
    const expected = frames.map((frame) => this.model.append(frame, SHARDS[segment - 1]!));
    expect(this.rig.write(frames.map(partOf), segment).map(summaryOf)).toEqual(expected);
    for (const { code, outcome, refusals = [] } of expected) {
      for (const each of [code ?? outcome, ...refusals.map((one) => (one as { code: string }).code)])
        this.seen.add(each);
    }
    return expected;
  }

  wait(ms: number) {
    this.rig.wait(ms);
    this.model.wait(ms);
  }

  tail(tenant: number, name: string, tag?: string) {
    const { catalog, postings } = this.rig.index;
    const [row, book] = [catalog.book(tenant, name), this.model.book(tenant, name)];
    const last = row && postings.last(streamKey(tenant, row.id, tag && keyOfName(tag)), row.floor);
    expect([last, row?.floor]).toEqual([book && this.model.tail(book, tag), book?.floor]);
  }

  async usage(tenant: number) {
    const { catalog, trimmedBytes, tagCounts, steadyTime } = this.rig.index;
    await new Promise<void>((settled) => trimmedBytes.settle(tenant, settled));
    const tags = await new Promise((counted) => tagCounts.recount(tenant, counted));
    const producers = countProducers(catalog, tenant, steadyTime);
    expect({ ...usageOf(catalog, tenant), tags, producers }).toMatchObject(this.model.usage(tenant));
  }

  /** Reads up to so many pages, each from the cursor of the one before. */
  async read(query: IndexQuery, pages = 4): Promise<void> {
    const page = await this.rig.read(query);
    const found = "code" in page ? { code: page.code } : { records: recordsOf(page), more: page.more };
    expect(found, JSON.stringify(query)).toEqual(this.model.read(query));
    if ("code" in page) return void this.seen.add(`read ${page.code}`);
    expect(page.position).toBe(this.model.position);
    const next = { ...query, [page.backward ? "before" : "after"]: page.cursor };
    const all = (from: IndexQuery) =>
      (this.model.read({ ...from, onTrimmed: "skip", limit: Infinity, maxBytes: Infinity }) as { records: object[] })
        .records;
    expect(all(next).length, `the cursor of ${JSON.stringify(query)}`).toBe(all(query).length - page.count);
    if (!page.more && !page.backward && query.before === undefined) {
      expect(page.cursor).toBe(Math.max(page.position, query.after ?? 0));
    }
    if (page.more && pages > 1) await this.read(next, pages - 1);
  }
}

export function frameOf(appends: Append[]) {
  const builder = new FrameBuilder();
  for (const { records, unless } of appends) {
    builder.begin(records.length, unless);
    for (const record of records) builder.record(record.book, record, record.data, false);
  }
  return builder.finish();
}

export function partOf({ tenant, appends, producer: given }: Frame) {
  const sixteen = (byte: number) => new Uint8Array(16).fill(byte);
  const producer = given && {
    id: sixteen(given.id),
    number: given.number,
    digest: given.digest === 0 ? undefined : sixteen(given.digest),
  };
  return admit(frameOf(appends), { tenant, producer });
}

export function recordsOf(page: Page) {
  const records = [];
  for (const reader = new PageReader(page); reader.next();) {
    const { seq, time, book, record } = reader;
    records.push({ seq, time, book, data: textOf(page.records, record.dataStart, record.end) });
  }
  return records;
}

function summaryOf(decision: Decision) {
  if ("problem" in decision) return { code: decision.problem.code };
  if ("effect" in decision) return { code: decision.effect.problem?.code, floor: decision.effect.floor };
  const refusals = unpackRefusals(decision.judgement.refusals).map(({ append, problem: { code, last, floor } }) => {
    return { append, code, last, floor };
  });
  return { ...decision.judgement, refusals };
}
