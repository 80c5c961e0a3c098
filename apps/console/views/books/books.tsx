import type { JSX } from "preact";
import type { BookInfo, Result } from "../../../../packages/wire/calls.ts";
import { invalid } from "../../../../packages/wire/errors.ts";
import { Created, Form, type FormFields, NameField, NumberField } from "../../parts/form.tsx";
import { getPage, PagedTable, Search, usePaging } from "../../parts/paging.tsx";
import type { TableColumn } from "../../parts/table.tsx";
import { Card, NameLink } from "../../parts/text.tsx";
import { path } from "../../state/api.ts";
import { dateTime, NONE } from "../../state/format.ts";
import { usePolled } from "../../state/polling.ts";
import { useSession } from "../../state/session.ts";
import { useTenant } from "../../state/tenant.ts";
import { retentionInForce, retentionText } from "./retention.tsx";

const HOUR_SECONDS = 3600;

export function BooksView({ tenant }: { tenant: string }): JSX.Element {
  const { api, may } = useSession();
  const { bookPrefix = "", books, tags } = may.access;
  const paging = usePaging();
  const query = { ...paging.query, prefix: paging.query.prefix.trim() };
  const list = usePolled((get) => getPage<BookInfo>(get, path`tenants/${tenant}/books`, "books", query), [query]);
  const columns: TableColumn<BookInfo>[] = [
    { title: "Book", cell: ({ name }) => <NameLink of={name} to={["tenants", tenant, "books", name]} /> },
    { title: "Last seq", kind: "figure", cell: ({ last }) => last || NONE },
    { title: "Trimmed through", kind: "figure", cell: ({ floor }) => floor || NONE },
    { title: "Retention", kind: "unbroken", cell: (book) => <RetentionCell of={book} /> },
    { title: "Created", kind: "unbroken", cell: ({ createdAt }) => dateTime(createdAt) },
  ];
  const empty = query.prefix ? "No book's name starts that way. Capitals count." : "No books yet.";

  async function create(fields: FormFields): Promise<JSX.Element> {
    const seconds = fields.whole("hours", HOUR_SECONDS);
    if (seconds === 0) throw invalid("“Keep for”", "must be more than 0, or empty");
    const settings = seconds === undefined ? {} : { retention: { seconds } };
    const route = path`tenants/${tenant}/books/${books === undefined ? fields.name("name") : fields.all("name")[0]!}`;
    const book = await api.send<Result<"book.create">>("PUT", route, settings);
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
      {may.to("create") && tags === undefined && (
        <Card title="New book">
          <Form action="Create book" submit={create}>
            <NameField label="Name" name="name" among={books} defaultValue={bookPrefix} required />
            <NumberField label="Keep for, hours" name="hours" placeholder="the tenant's default" />
          </Form>
        </Card>
      )}
    </>
  );
}

function RetentionCell({ of }: { of: BookInfo }): JSX.Element {
  const { retention, isInherited } = retentionInForce(of, useTenant());
  return (
    <>
      {retentionText(retention)}
      {isInherited && <span class="hint"> (the tenant's)</span>}
    </>
  );
}
