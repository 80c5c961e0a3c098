import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { FormFields, TextField } from "../parts/form.tsx";
import { Loaded } from "../parts/loaded.tsx";
import { Table, type TableColumn } from "../parts/table.tsx";
import { Badge, Card, Chips, Heading, Name, TenantLink } from "../parts/text.tsx";
import { bytes } from "../state/format.ts";
import { TAIL_RECORDS, type TailSource, useTail } from "../state/live-tail.ts";
import type { TailRecord } from "../state/tail-page.ts";

const COLUMNS: TableColumn<TailRecord>[] = [
  { title: "Seq", kind: "figure", cell: ({ seq }) => seq },
  { title: "Time, UTC", kind: "unbroken", cell: ({ time }) => time.slice(0, -1).replace("T", " ") },
  { title: "Key", cell: ({ key }) => key !== undefined && <Name of={key} /> },
  { title: "Tags", cell: ({ tags }) => <Chips of={tags} /> },
  { title: "Data", kind: "wide", cell: (record) => <Data of={record} /> },
];

export function TailView({ tenant, book }: { tenant: string; book: string }): JSX.Element {
  const [{ tag, isPaused }, set] = useState({ tag: "", isPaused: false });
  return (
    <>
      <Heading title={book}>
        A book of <TenantLink tenant={tenant} />.
      </Heading>
      <Card title="Live tail">
        <form
          class="fields"
          role="search"
          autocomplete="off"
          onSubmit={(event) => {
            event.preventDefault();
            set({ tag: new FormFields(event.currentTarget).text("tag") ?? "", isPaused: false });
          }}
        >
          <TextField label="Tag" name="tag" placeholder="all records" />
          <button>Filter</button>
          <button type="button" onClick={() => set({ tag, isPaused: !isPaused })}>
            {isPaused ? "Resume" : "Pause"}
          </button>
        </form>
        <Records key={tag} source={{ tenant, book, tag }} isPaused={isPaused} />
      </Card>
    </>
  );
}

function Records({ source, isPaused }: { source: TailSource; isPaused: boolean }): JSX.Element {
  const tail = useTail(source, isPaused);
  const empty = `${source.tag ? "No record has this tag" : "No records yet"}. New ones appear here as they come.`;
  const state = isPaused ? "paused" : tail.error === undefined ? "following" : "interrupted";
  return (
    <>
      <p role="status" class="hint">
        <Badge tone={state === "following" ? "good" : "warn"}>{state}</Badge> The newest {TAIL_RECORDS} records at most
        {source.tag && " with the tag "}
        <Name of={source.tag} />.
      </p>
      <Loaded from={tail}>
        {(records) => <Table label="Records" columns={COLUMNS} rows={records} keyOf={({ seq }) => seq} empty={empty} />}
      </Loaded>
    </>
  );
}

function Data({ of: { shown, isBinary, isCut, sizeBytes, headers = {} } }: { of: TailRecord }): JSX.Element {
  return (
    <>
      {isBinary && <Badge tone="plain">bytes, {bytes(sizeBytes)}</Badge>}
      <code class="data">{shown}</code>
      {isCut && <Badge tone="warn">only the start of {bytes(sizeBytes)}</Badge>}
      <Chips of={Object.entries(headers).map(([name, value]) => `${name}: ${value}`)} />
    </>
  );
}
