/** A book's records: the live tail, or a page from any seq or time. */
import type { JSX } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { BookInfo } from "../../../../packages/wire/calls.ts";
import { FormFields, NameField, TextField } from "../../parts/form.tsx";
import { ErrorNotice, Loaded } from "../../parts/loaded.tsx";
import { Table, type TableColumn } from "../../parts/table.tsx";
import { Badge, Card, Chips, Code, Name, NameLink } from "../../parts/text.tsx";
import { linkTo, linkWith, navigate, useAddress } from "../../state/address.ts";
import { startOf } from "../../state/browsing.ts";
import { dataText } from "../../state/data-text.ts";
import { bytes, plural } from "../../state/format.ts";
import type { StoredRecord } from "../../state/record-page.ts";
import { type Reading, type Screenful, useRecords } from "../../state/records.ts";
import { useSession } from "../../state/session.ts";

type BookProps = { tenant: string; book: BookInfo };

const FIELDS = ["tag", "key", "from", "order"];
const FIRST_PAGE = { before: undefined, after: undefined };
const PREVIEW_BINARY_BYTES = 64;
const PREVIEW_HEADER_LENGTH = 60;

export function RecordsCard({ tenant, book }: BookProps): JSX.Element {
  const { query } = useAddress();
  const [pausedAt, setPausedAt] = useState<string | undefined>(undefined);
  const address = `${book.createdAt} ${query}`;
  let reading: Reading | undefined;
  let error: unknown;
  try {
    reading = {
      tenant,
      book: book.name,
      tag: query.get("tag") ?? "",
      key: query.get("key") ?? "",
      start: startOf(query),
    };
  } catch (thrown) {
    error = thrown;
  }
  const isLive = reading !== undefined && reading.start === undefined;
  const isPaused = pausedAt === address;

  function switchMode(): void {
    setPausedAt(isLive && !isPaused ? address : undefined);
    if (!isLive) navigate(linkWith({ ...FIRST_PAGE, from: undefined, order: undefined }));
  }

  const mode = (
    <button type="button" onClick={switchMode}>
      {isLive ? (isPaused ? "Resume" : "Pause") : "Follow live"}
    </button>
  );
  return (
    <Card title={isLive ? "Live tail" : "Records"} actions={mode}>
      <Filters query={query} onSubmit={() => setPausedAt(undefined)} />
      {reading === undefined ? (
        <ErrorNotice error={error} />
      ) : (
        <Records reading={reading} book={book} isPaused={isPaused} />
      )}
    </Card>
  );
}

function Filters({ query, onSubmit }: { query: URLSearchParams; onSubmit: () => void }): JSX.Element {
  const { may } = useSession();
  const given = FIELDS.map((name) => query.get(name) ?? "");
  const form = useRef<HTMLFormElement>(null);
  useLayoutEffect(() => {
    for (const [at, name] of FIELDS.entries())
      (form.current!.elements.namedItem(name) as HTMLInputElement).value = given[at]!;
  }, given);
  return (
    <form
      ref={form}
      class="fields filters"
      role="search"
      autocomplete="off"
      onSubmit={(event) => {
        event.preventDefault();
        const fields = new FormFields(event.currentTarget);
        navigate(linkWith({ ...FIRST_PAGE, ...Object.fromEntries(FIELDS.map((name) => [name, fields.all(name)])) }));
        onSubmit();
      }}
    >
      <NameField label="Tag" name="tag" among={may.access.tags} placeholder="any" />
      <TextField label="Key" name="key" placeholder="any" />
      <TextField label="Start at a seq or time" name="from" placeholder="2030-01-31 12:00" />
      <label class="field">
        Order
        <select name="order" onChange={() => form.current!.requestSubmit()}>
          <option value="">Newest first</option>
          <option value="oldest">Oldest first</option>
        </select>
      </label>
      <button>Filter</button>
    </form>
  );
}

type RecordsProps = { reading: Reading; book: BookInfo; isPaused: boolean };

function Records({ reading, book, isPaused }: RecordsProps): JSX.Element {
  const screen = useRecords(reading, book.createdAt, isPaused);
  const isNewestFirst = useAddress().query.get("order") !== "oldest";
  const { value, error, isHeld } = screen;
  // The floor is known sooner than a new read would show the trim, and also while the tail is paused.
  const kept = value?.records.filter(({ seq }) => seq > book.floor) ?? [];
  const rows = value?.isBackward === isNewestFirst ? kept : kept.toReversed();
  const links = value === undefined ? {} : linksFrom(value, book);
  const state = isPaused ? "paused" : error === undefined ? "following" : "interrupted";
  const empty = value && <NoRecords reading={reading} isCutShort={hasMore(value, book)} />;
  return (
    <>
      <div class="titled page-bar">
        <p role="status" class="hint">
          {reading.start === undefined && <Badge tone={state === "following" ? "good" : "warn"}>{state}</Badge>}{" "}
          {isHeld && !isPaused && <Badge tone="warn">waiting for the tenant's read quota</Badge>}{" "}
          {value !== undefined && summaryOf(value, rows.length, book)}
        </p>
        <div class="actions">
          <PageButton label="Newer" to={links.newer} />
          <PageButton label="Older" to={links.older} />
        </div>
      </div>
      <Loaded from={screen}>
        {() => (
          <Table label="Records" columns={columnsFor(reading)} rows={rows} keyOf={({ seq }) => seq} empty={empty} />
        )}
      </Loaded>
    </>
  );
}

function hasMore({ more, cursor, isBackward }: Screenful, { floor }: BookInfo): boolean {
  return more && (!isBackward || cursor > floor + 1);
}

function summaryOf(screenful: Screenful, shown: number, book: BookInfo): string {
  const { cursor, isBackward, records } = screenful;
  const counted = `${plural(shown, "record")}.`;
  if (!hasMore(screenful, book)) return counted;
  const side = isBackward ? "older" : "newer";
  if (cursor === records.at(-1)?.seq) return `${counted} There are more, which are ${side}.`;
  return `${counted} The search got as far as seq ${cursor}, and there may be ${side} ones.`;
}

/** The addresses of the neighbouring pages, where there may be records. */
function linksFrom(screenful: Screenful, book: BookInfo): { older?: string | false; newer?: string | false } {
  const { cursor, isBackward, records, from } = screenful;
  const older = (seq: number): string | false => seq > book.floor + 1 && linkWith({ ...FIRST_PAGE, before: seq });
  const newer = (seq: number): string | false => seq < book.last && linkWith({ ...FIRST_PAGE, after: seq });
  const goesOn = hasMore(screenful, book);
  if (isBackward) return { older: goesOn && older(cursor), newer: from !== undefined && newer(from - 1) };
  return {
    older: older(from === undefined ? (records[0]?.seq ?? cursor + 1) : from + 1),
    newer: (goesOn || cursor < book.last) && newer(cursor),
  };
}

/** It is never `disabled`, which would drop the keyboard focus. */
function PageButton({ label, to }: { label: string; to: string | false | undefined }): JSX.Element {
  return (
    <button type="button" aria-disabled={!to} onClick={() => to && navigate(to)}>
      {label}
    </button>
  );
}

function NoRecords({
  reading: { tag, key, start },
  isCutShort,
}: {
  reading: Reading;
  isCutShort: boolean;
}): JSX.Element {
  if (!tag && !key) return <>{start ? "No records here." : "No records yet. New ones appear here as they come."}</>;
  const trimmed = { tag: tag.trim(), key: key.trim() };
  const what = tag && key ? "tag and key" : tag ? "tag" : "key";
  return (
    <>
      No record {isCutShort ? "searched so far " : start && "here "}has this {what}. It must match exactly, with its
      capitals and spaces.{" "}
      {(trimmed.tag !== tag || trimmed.key !== key) && (
        <>
          What you typed has a space at one end. <a href={linkWith(trimmed)}>Try without it</a>.
        </>
      )}
    </>
  );
}

function columnsFor({ tenant, book }: Reading): TableColumn<StoredRecord>[] {
  const to = ["tenants", tenant, "books", book];
  return [
    { title: "Seq", kind: "figure", cell: ({ seq }) => <a href={linkTo(...to, "records", `${seq}`)}>{seq}</a> },
    { title: "Time, UTC", kind: "unbroken", cell: ({ time }) => time.slice(0, -1).replace("T", " ") },
    { title: "Key", cell: ({ key }) => key !== undefined && <NameLink of={key} to={to} query={{ key }} /> },
    { title: "Tags", cell: ({ tags }) => <TagLinks of={tags} to={to} /> },
    { title: "Data", kind: "wide", cell: (record) => <Preview of={record} /> },
  ];
}

/** Each tag leads to its records in the book at the address `to`, if the token may read by it. */
export function TagLinks({ of, to }: { of: string[]; to: string[] }): JSX.Element {
  const { may } = useSession();
  return (
    <span class="chips">
      {of.map((tag) => (may.nameTag(tag) ? <NameLink of={tag} to={to} query={{ tag }} /> : <Name of={tag} />))}
    </span>
  );
}

function Preview({ of: record }: { of: StoredRecord }): JSX.Element {
  return useMemo(() => {
    const { isBinary, sizeBytes, headers = {} } = record;
    const data = isBinary ? record.data.subarray(0, PREVIEW_BINARY_BYTES) : record.data;
    return (
      <div class="preview">
        {isBinary && <Badge tone="plain">bytes, {bytes(sizeBytes)}</Badge>}
        <Code of={dataText({ ...record, data })} />
        {data.length < sizeBytes && <Badge tone="plain">only the start of {bytes(sizeBytes)}</Badge>}
        <Chips of={Object.entries(headers).map(([name, value]) => `${name}: ${shortened(value)}`)} />
      </div>
    );
  }, [record]);
}

function shortened(text: string): string {
  return text.length > PREVIEW_HEADER_LENGTH ? `${text.slice(0, PREVIEW_HEADER_LENGTH).toWellFormed()}…` : text;
}
