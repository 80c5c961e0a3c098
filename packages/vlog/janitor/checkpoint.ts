/*
 * A checkpoint is the index's stored rows, in chunks that go into the log like records of the system tenant:
 *
 *   u8      version
 *   varint  the seq, segment, batch and slot of the chunk before it; zeros in the first. Version 1 lacks these.
 *   for each row: blob key, blob value
 *
 * The metalog names only the last chunk, so loading goes backwards. The manifest is in the chunk that is loaded last,
 * so a partly loaded store is never mistaken for a whole index.
 */
import type { Checkpoint, ChunkPlace } from "../../log/entry.ts";
import type { Fetched, Fetcher } from "../../log/fetcher.ts";
import type { Wanted } from "../../log/messages.ts";
import { type Task, wait } from "../../log/task.ts";
import { ByteReader, ByteWriter, NO_BYTES } from "../../wire/bytes.ts";
import { SYSTEM_TENANT } from "../index/catalog.ts";
import { chunkPart } from "../index/frame-header.ts";
import type { Decision } from "../index/log-index.ts";
import { decodeManifest, MANIFEST_KEY } from "../index/manifest.ts";
import { runPrefix } from "../index/postings/block.ts";
import { bytesOfKey, byteText, idOfKey, LAST_BYTE } from "../index/store/keys.ts";
import type { IndexSnapshot, IndexStore, RowWrite } from "../index/store/store.ts";
import { askLeader, type JanitorContext } from "./context.ts";

const CHUNK_VERSION = 2;
const NO_CHUNK: ChunkPlace = [0, 0, 0, 0];
const SHARED_CHUNK_BYTES = 64 * 1024;
const SHARED_GROWTH = 1 / 512;
/** Copying rows yields to the event loop after this many bytes, and more for each new seq, so that it keeps up. */
const SLICE_BYTES = 8 * 1024;
const BYTES_A_NEW_SEQ = 256;

/** Copies the stored index into the log, and has the leader record it in the metalog. Returns whether that worked. */
export function* takeCheckpoint(context: JanitorContext): Task<boolean> {
  const snapshot = context.store.snapshot();
  const checkpoint = yield* writeChunks(context, snapshot);
  snapshot.close();
  if (checkpoint === undefined) return false;
  const reply = yield* askLeader(context, { type: "checkpoint", checkpoint });
  if (reply === undefined || reply.problem !== undefined) return false;
  context.host.note("info", "checkpoint taken", { position: checkpoint.seq, bytes: checkpoint.bytes });
  yield* context.tasks.until(() => context.index.state.position >= reply.position);
  return true;
}

function* writeChunks(context: JanitorContext, snapshot: IndexSnapshot): Task<Checkpoint | undefined> {
  const { state, erasedAt } = decodeManifest(snapshot.get(MANIFEST_KEY)!);
  const checkpoint: Checkpoint = { position: state.position, seq: state.seq, erasedAt, bytes: 0, chunks: [] };
  for (const chunk of chunksOf(context, snapshot, checkpoint)) {
    if (chunk === undefined) {
      yield* context.tasks.yieldToIo();
      continue;
    }
    const frame = { tenant: SYSTEM_TENANT, ...chunkPart(chunk) };
    const decision = yield* wait<Decision>((done) => context.submit(frame, done));
    if (!("judgement" in decision)) return undefined;
    const seq = decision.judgement.first;
    const { segment, number, first } = context.index.places.of(seq)!;
    checkpoint.chunks = [[seq, segment, number, seq - first]];
    checkpoint.chain ??= { writer: context.index.state.segments.get(segment)!.writer, from: seq };
    checkpoint.bytes += chunk.length;
  }
  return checkpoint;
}

/** With several tenants, chunks start small so as not to delay them. Each costs a round trip, so later ones grow. */
export function nextChunkBytes({ limits: { chunkBytes }, weights }: JanitorContext, { bytes }: Checkpoint): number {
  if (!weights.isShared) return chunkBytes;
  return Math.min(chunkBytes, Math.max(SHARED_CHUNK_BYTES, Math.ceil(bytes * SHARED_GROWTH)));
}

/**
 * Gives `undefined` between two slices of a chunk. The caller must add each chunk to `checkpoint` before it asks for the
 * next, which points back to it.
 */
function* chunksOf(
  context: JanitorContext,
  snapshot: IndexSnapshot,
  checkpoint: Checkpoint,
): Generator<Uint8Array | undefined> {
  const manifest = snapshot.get(MANIFEST_KEY)!;
  const runs = new Set(decodeManifest(manifest).runs.map(({ id }) => id));
  let seen = context.index.position;
  for (let from: string | undefined = "\0"; from !== undefined;) {
    const chunkBytes = nextChunkBytes(context, checkpoint);
    const out = new ByteWriter(chunkBytes + 8192);
    out.u8(CHUNK_VERSION);
    for (const value of checkpoint.chunks[0] ?? NO_CHUNK) out.varint(value);
    if (checkpoint.chunks.length === 0) for (const part of [bytesOfKey(MANIFEST_KEY), manifest]) out.blob(part);
    for (;;) {
      const sliceBytes = SLICE_BYTES + BYTES_A_NEW_SEQ * (context.index.position - seen);
      seen = context.index.position;
      from = copyRows(snapshot, runs, from, out, Math.min(out.length + sliceBytes, chunkBytes));
      if (from === undefined || out.length >= chunkBytes) break;
      yield undefined;
    }
    yield out.view();
  }
}

/** Copies rows until `out` has `bytes`, and returns the key to go on from. It skips the manifest, and other runs. */
function copyRows(
  snapshot: IndexSnapshot,
  runs: Set<number>,
  from: string,
  out: ByteWriter,
  bytes: number,
): string | undefined {
  let next: string | undefined;
  snapshot.scan(from, LAST_BYTE, (key, value) => {
    if (key === MANIFEST_KEY) return true;
    if (key.startsWith("r") && !runs.has(idOfKey(key, 1))) {
      next = runPrefix(idOfKey(key, 1) + 1);
      return false;
    }
    out.varint(key.length);
    for (let at = 0; at < key.length; at++) out.u8(key.charCodeAt(at));
    out.blob(value);
    if (out.length >= bytes) next = `${key}\0`;
    return next === undefined;
  });
  return next;
}

type CheckpointSource = Pick<JanitorContext, "host" | "store" | "head"> & { fetcher: Fetcher };

/** Fills an empty store. After "superseded" the store may hold part of a checkpoint that was reclaimed meanwhile. */
export function* loadNewestCheckpoint(source: CheckpointSource): Task<"loaded" | "superseded" | "none"> {
  const { host, store, head } = source;
  const isNeeded = head.olderCheckpoint !== undefined;
  for (const checkpoint of head.checkpoints.toReversed()) {
    const outcome = yield* load(source, checkpoint);
    if (outcome === "loaded") host.note("info", "index loaded from a checkpoint", { position: checkpoint.seq });
    if (outcome !== "lost") return outcome;
    host.note("error", "a checkpoint has no sound copy", { position: checkpoint.seq });
    yield* clear(store);
  }
  if (isNeeded) host.fail("neither checkpoint has a sound copy, so the index cannot be rebuilt. Restore a backup.");
  return "none";
}

function* load(source: CheckpointSource, { chunks }: Checkpoint): Task<"loaded" | "lost" | "superseded"> {
  const { fetcher, store, head } = source;
  for (const pending = chunks.toReversed(); pending.length > 0;) {
    const [seq, segment, number, slot] = pending.pop()!;
    const wanted: Wanted = { kind: "bodies", parts: [{ number, slots: [slot] }] };
    let fetched: Fetched = "unavailable";
    while (fetched === "unavailable") fetched = yield* wait<Fetched>((done) => fetcher.fetch(segment, wanted, done));
    if (fetched === "corrupt") return head.needsChunk(seq) ? "lost" : "superseded";
    const body = fetched === "dropped" ? NO_BYTES : fetched.items[0]!;
    if (body.length <= 1) return "superseded";
    const { before, rows } = decodeChunk(new ByteReader(body).blob());
    if (before[0] > 0) pending.push(before);
    yield* wait((done) => store.write(rows, done));
  }
  return "loaded";
}

function* clear(store: IndexStore): Task {
  for (;;) {
    const writes: RowWrite[] = [];
    store.scan("\0", LAST_BYTE, (key) => writes.push([key, undefined]) < 1024);
    if (writes.length === 0) return;
    yield* wait((done) => store.write(writes, done));
  }
}

function decodeChunk(chunk: Uint8Array): { before: ChunkPlace; rows: RowWrite[] } {
  const reader = new ByteReader(chunk);
  const version = reader.u8();
  if (version > CHUNK_VERSION) throw new Error("the checkpoint is in a newer format. Upgrade Weftlog.");
  const before = version === 1 ? NO_CHUNK : (NO_CHUNK.map(() => reader.varint()) as ChunkPlace);
  const rows: RowWrite[] = [];
  while (!reader.done) rows.push([byteText(reader.blob()), reader.blob()]);
  return { before, rows };
}
