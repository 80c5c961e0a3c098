import type { JSX } from "preact";
import type { BookInfo, Result, Retention } from "../../../packages/wire/calls.ts";
import { Created, Form, type FormFields, NumberField, TextField } from "../parts/form.tsx";
import { getPage, PagedTable, Search, usePaging } from "../parts/paging.tsx";
import type { TableColumn } from "../parts/table.tsx";
import { Card, NameLink } from "../parts/text.tsx";
import { path } from "../state/api.ts";
import { bytes, count, dateTime, NONE } from "../state/format.ts";
import { usePolled } from "../state/polling.ts";
import { useSession } from "../state/session.ts";

const HOUR_SECONDS = 3600;

export function BooksView({ tenant }: { tenant: string }): JSX.Element {
  const { api } = useSession();
  const paging = usePaging();
  const { query } = paging;
  const list = usePolled((get) => getPage<BookInfo>(get, path`tenants/${tenant}/books`, "books", query), [query]);
  const columns: TableColumn<BookInfo>[] = [
    { title: "Book", cell: ({ name }) => <NameLink of={name} to={["tenants", tenant, "books", name]} /> },
    { title: "Last seq", kind: "figure", cell: ({ last }) => last || NONE },
    { title: "Trimmed through", kind: "figure", cell: ({ floor }) => floor || NONE },
    { title: "Retention", kind: "unbroken", cell: ({ retention }) => retentionText(retention) },
    { title: "Created", kind: "unbroken", cell: ({ createdAt }) => dateTime(createdAt) },
  ];
  const empty = query.prefix ? "No book's name starts that way." : "No books yet.";

  async function create(fields: FormFields): Promise<JSX.Element> {
    const seconds = fields.whole("hours", HOUR_SECONDS);
    const settings = seconds === undefined ? {} : { retention: { seconds } };
    const route = path`tenants/${tenant}/books/${fields.text("name")!}`;
    const book = await api.send<Result<"book.create">>("PUT", route, settings);
    list.refresh();
    return <Created {...book} />;
  }

  return (
    <>
      <Card title="Books">
        <Search paging={paging} />
        <PagedTable
          label="Books"
          from={list}
          paging={paging}
          columns={columns}
          keyOf={(row) => row.name}
          empty={empty}
        />
      </Card>
      <Card title="New book">
        <Form action="Create book" submit={create}>
          <TextField label="Name" name="name" required />
          <NumberField label="Keep for, hours" name="hours" placeholder="the tenant's default" />
        </Form>
      </Card>
    </>
  );
}

function retentionText({ seconds, bytes: size }: Retention = {}): string {
  const limits = [seconds !== undefined && `${count(seconds / HOUR_SECONDS)} h`, size !== undefined && bytes(size)];
  return limits.filter(Boolean).join(", ") || NONE;
}
