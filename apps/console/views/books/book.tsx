import type { JSX } from "preact";
import type { BookInfo, Result, TenantInfo } from "../../../../packages/wire/calls.ts";
import { Action } from "../../parts/action.tsx";
import { type FormFields, NameField, TextField } from "../../parts/form.tsx";
import { Loaded } from "../../parts/loaded.tsx";
import { Heading, Name } from "../../parts/text.tsx";
import { Tiles } from "../../parts/tiles.tsx";
import { linkTo, navigate } from "../../state/address.ts";
import { path } from "../../state/api.ts";
import { seqOf } from "../../state/browsing.ts";
import { dateTime, NONE } from "../../state/format.ts";
import { usePolled } from "../../state/polling.ts";
import { useSession } from "../../state/session.ts";
import { RecordsCard } from "./records.tsx";
import { retentionInForce, retentionText, retentionTiles } from "./retention.tsx";

type BookProps = { tenant: TenantInfo; book: BookInfo };

const routeOf = ({ tenant, book }: BookProps): string => path`tenants/${tenant.name}/books/${book.name}`;

export function BookView({ tenant, book }: { tenant: string; book: string }): JSX.Element {
  const { may } = useSession();
  const info = usePolled(async (get): Promise<BookProps> => {
    const both = await Promise.all([
      get<TenantInfo>(path`tenants/${tenant}`),
      get<BookInfo>(path`tenants/${tenant}/books/${book}`),
    ]);
    return { tenant: both[0], book: both[1] };
  });
  const { value } = info;
  // A consumer may trim some hidden books too, but that is its library's job.
  const mayTrim = may.to("manage") && may.to("trim", book);
  const actions = value && mayTrim && [<Trim {...value} />, may.to("manage", book) && <Delete {...value} />];
  return (
    <>
      <Heading title={book} actions={actions}>
        {value && `A book, created ${dateTime(value.book.createdAt)}.`}
      </Heading>
      <Loaded from={info}>
        {(both) => (
          <>
            <Summary {...both} />
            {may.to("read", book) && <RecordsCard tenant={tenant} book={both.book} />}
          </>
        )}
      </Loaded>
    </>
  );
}

function Summary(props: BookProps): JSX.Element {
  const { api, may } = useSession();
  const { tenant, book } = props;
  const { retention, isInherited } = retentionInForce(book, tenant);
  const patch = (changes: object): Promise<unknown> => api.send("PATCH", routeOf(props), changes);
  const mayManage = may.to("manage", book.name);
  const editor = mayManage && { owner: book.name, reach: <Name of={book.name} />, patch };
  const tiles = [
    { title: "Last seq", figure: book.last || NONE },
    { title: "Trimmed through", figure: book.floor || NONE },
    ...retentionTiles(retention, isInherited ? "the tenant's default" : "", editor),
  ];
  const inherited = retentionInForce({ name: book.name }, tenant);

  async function inherit(): Promise<string> {
    await patch({ retention: null });
    return "The book follows its tenant's retention.";
  }

  const ask = {
    title: (
      <>
        Use the tenant's retention for <Name of={book.name} />?
      </>
    ),
    confirm: "Use it",
  };
  return (
    <div class="card summary">
      <Tiles of={tiles} />
      {mayManage && book.retention !== undefined && inherited.isInherited && (
        <Action label="Use the tenant's retention" ask={ask} run={inherit}>
          <p class="notice warn">
            It is {retentionText(inherited.retention)}. Records past it are deleted at once. This cannot be undone.
          </p>
        </Action>
      )}
    </div>
  );
}

function Trim(props: BookProps): JSX.Element {
  const { api, may } = useSession();
  const { tags } = may.access;
  const name = <Name of={props.book.name} />;

  async function trim(fields: FormFields): Promise<JSX.Element> {
    const tag = fields.all("tag")[0] || undefined;
    const through = seqOf(fields.name("through"));
    const { floor } = await api.send<Result<"book.trim">>("POST", `${routeOf(props)}/trim`, { through, tag });
    const stream =
      tag === undefined ? (
        name
      ) : (
        <>
          The tag <Name of={tag} /> of {name}
        </>
      );
    return (
      <>
        {stream} {floor === 0 ? `has no record up to seq ${through}` : `is trimmed through seq ${floor}`}.
      </>
    );
  }

  return (
    <Action
      label="Trim"
      ask={{ title: <>Trim the book {name}?</>, confirm: "Trim book", isDestructive: true }}
      run={trim}
    >
      <p>
        This deletes the records of {name} up to and including a seq, even if a group has not read them. Its last seq is{" "}
        {props.book.last}. This cannot be undone.
      </p>
      <TextField label="Through seq" name="through" required />
      <NameField
        label="Only this tag's records"
        name="tag"
        among={tags}
        placeholder="all records"
        required={tags !== undefined}
      />
    </Action>
  );
}

function Delete(props: BookProps): JSX.Element {
  const { api } = useSession();
  const name = <Name of={props.book.name} />;

  async function remove(): Promise<JSX.Element> {
    await api.send("DELETE", routeOf(props));
    navigate(linkTo("tenants", props.tenant.name, "books"), "replace");
    return <>The book {name} was deleted.</>;
  }

  return (
    <Action
      label="Delete"
      ask={{ title: <>Delete the book {name}?</>, confirm: "Delete book", isDestructive: true }}
      run={remove}
    >
      <p>
        This deletes {name} of the tenant <Name of={props.tenant.name} /> with all its records, and with the cursors and
        state of its groups and processors. This cannot be undone.
      </p>
    </Action>
  );
}
