/** One record, whole. */
import type { JSX } from "preact";
import { useEffect, useMemo, useRef } from "preact/hooks";
import type { BookInfo } from "../../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../../packages/wire/errors.ts";
import { CopyButton } from "../../parts/copy.tsx";
import { Loaded } from "../../parts/loaded.tsx";
import { Table, type TableColumn } from "../../parts/table.tsx";
import { Card, Code, Heading, Message, Name, NameLink } from "../../parts/text.tsx";
import { Facts } from "../../parts/tiles.tsx";
import { linkTo, useParam } from "../../state/address.ts";
import { path, withQuery } from "../../state/api.ts";
import { seqOf } from "../../state/browsing.ts";
import { dataText, hexDump, indented } from "../../state/data-text.ts";
import { bytes, NONE } from "../../state/format.ts";
import { usePolled } from "../../state/polling.ts";
import { parsePage, type StoredRecord } from "../../state/record-page.ts";
import { useSession } from "../../state/session.ts";
import { TagLinks } from "./records.tsx";

const HEADERS: TableColumn<[string, string]>[] = [
  { title: "Header", cell: ([name]) => <Name of={name} /> },
  { title: "Value", kind: "wide", cell: ([, value]) => <Message of={value} /> },
];

export function RecordView({ tenant, book, seq }: { tenant: string; book: string; seq: string }): JSX.Element {
  const { api } = useSession();
  const to = ["tenants", tenant, "books", book];
  const loaded = useRef<{ createdAt: string; record: StoredRecord | undefined } | undefined>(undefined);

  /** A record never changes, so only its book is asked for again, to see whether it is still kept. */
  const found = usePolled(async (get) => {
    const route = path`tenants/${tenant}/books/${book}`;
    const { createdAt, floor, last } = await get<BookInfo>(route);
    const wanted = seqOf(seq);
    if (wanted <= floor) throw missing(`the book is trimmed through seq ${floor}`);
    if (wanted > last) throw missing(`the book ends at seq ${last}`);
    if (loaded.current?.createdAt !== createdAt) {
      const query = { after: wanted - 1, before: wanted + 1, onTrimmed: "skip" };
      const { records } = parsePage(await api.getBytes(`${route}/records`, undefined, query), Infinity);
      loaded.current = { createdAt, record: records[0] };
    }
    if (loaded.current.record === undefined) throw missing("this seq is another book's, or its record was trimmed");
    return loaded.current.record;
  });

  return (
    <>
      <Heading title={`Record ${seq}`}>
        <a href={withQuery(linkTo(...to), { from: seq })}>Show it among its book's records</a>
      </Heading>
      <Loaded from={found}>{(record) => <Whole of={record} bookAt={to} />}</Loaded>
    </>
  );
}

function missing(reason: string): WeftlogError {
  return new WeftlogError("not_found", reason);
}

function Whole({ of: record, bookAt }: { of: StoredRecord; bookAt: string[] }): JSX.Element {
  const { time, key, tags, headers = {}, isBinary, sizeBytes } = record;
  const facts = {
    Time: `${time.slice(0, -1).replace("T", " ")} UTC`,
    Key: key === undefined ? NONE : <NameLink of={key} to={bookAt} query={{ key }} />,
    Tags: tags.length === 0 ? NONE : <TagLinks of={tags} to={bookAt} />,
    Size: `${bytes(sizeBytes)}, ${isBinary ? "binary" : "JSON"}`,
  };
  const pairs = Object.entries(headers);
  return (
    <>
      <div class="card">
        <Facts of={facts} />
        {pairs.length > 0 && <Table label="Headers" columns={HEADERS} rows={pairs} keyOf={([name]) => name} empty="" />}
      </div>
      <Data of={record} />
    </>
  );
}

function Data({ of: record }: { of: StoredRecord }): JSX.Element {
  const { data, isBinary, seq } = record;
  const [indent, setIndent] = useParam("indent", "replace");
  const code = useMemo(
    () => <Code of={isBinary ? hexDump(data) : indent ? indented(dataText(record)) : dataText(record)} />,
    [record, indent],
  );
  const file = useMemo(() => URL.createObjectURL(new Blob([data], { type: "application/octet-stream" })), [data]);
  useEffect(() => () => URL.revokeObjectURL(file), [file]);
  const actions = (
    <>
      {!isBinary && (
        <label class="choice">
          <input type="checkbox" checked={indent !== ""} onChange={() => setIndent(indent ? "" : "1")} />
          Indent
        </label>
      )}
      <CopyButton text={() => dataText(record)} />
      <a class="button" href={file} download={`record-${seq}.${isBinary ? "bin" : "json"}`}>
        Download
      </a>
    </>
  );
  return (
    <Card title="Data" actions={actions}>
      <div class={isBinary ? "whole dump" : "whole"}>{code}</div>
    </Card>
  );
}
