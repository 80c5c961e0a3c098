/** Every view of the console, with its address. */
import type { ComponentType } from "preact";
import { APP_SUFFIX, QUEUE_SUFFIX } from "../../packages/wire/names.ts";
import type { Permissions } from "./state/session.ts";
import { AuditView, TenantAuditView } from "./views/access/audit.tsx";
import { AccessView, TokensView } from "./views/access/tokens.tsx";
import { BookView } from "./views/books/book.tsx";
import { BooksView } from "./views/books/books.tsx";
import { RecordView } from "./views/books/record.tsx";
import { ClusterView } from "./views/cluster.tsx";
import { InterferenceView } from "./views/interference.tsx";
import { StatusView } from "./views/status.tsx";
import { TenantOverview } from "./views/tenant.tsx";
import { TenantsView } from "./views/tenants.tsx";
import { AppsView, AppView } from "./views/work/functions.tsx";
import { GroupView } from "./views/work/group.tsx";
import { GroupsView } from "./views/work/groups.tsx";
import { InvocationView } from "./views/work/invocation.tsx";
import { QueueView } from "./views/work/queue.tsx";
import { QueuesView } from "./views/work/queues.tsx";
import { ServiceView } from "./views/work/service.tsx";
import { ServicesView } from "./views/work/services.tsx";

export type ViewParams = Record<string, string>;

interface ViewOptions<Params> {
  /** Puts the view in the header's menu, or if its path starts with a tenant, among that tenant's tabs. */
  label?: string;
  /** Whether a token may open it. Whatever this says, a tenant's token opens only views under its own tenant. */
  needs?: (may: Permissions, params: Params) => boolean;
}

export interface ViewEntry extends ViewOptions<ViewParams> {
  pattern: string[];
  View: ComponentType<ViewParams>;
}

type NamesIn<Path> = Path extends `${infer First}/${infer Rest}`
  ? NamesIn<First> | NamesIn<Rest>
  : Path extends `:${infer Name}`
    ? Name
    : never;

/** Each `:name` in the path becomes a prop of the view. */
function view<Path extends string>(
  path: Path,
  View: ComponentType<Record<NamesIn<Path>, string>>,
  options: ViewOptions<Record<NamesIn<Path>, string>> = {},
): ViewEntry {
  return { pattern: path.split("/"), View, ...options } as ViewEntry;
}

/** Menus and tabs are in this order. The first view is the admin's start page. */
export const VIEWS: ViewEntry[] = [
  view("status", StatusView, { label: "Status" }),
  view("tenants", TenantsView, { label: "Tenants" }),
  view("services", ServicesView, { label: "Services" }),
  view("services/:kind/:name", ServiceView),
  view("interference", InterferenceView, { label: "Interference" }),
  view("cluster", ClusterView, { label: "Cluster" }),
  view("tokens", AccessView, { label: "Access" }),
  view("audit", AuditView, { label: "Audit" }),

  view("tenants/:tenant", TenantOverview, { label: "Overview" }),

  view("tenants/:tenant/books", BooksView, { label: "Books", needs: (may) => may.to("inspect") }),
  view("tenants/:tenant/books/:book", BookView, { needs: (may, { book }) => may.to("inspect", book) }),
  view("tenants/:tenant/books/:book/records/:seq", RecordView, { needs: (may, { book }) => may.to("read", book) }),

  view("tenants/:tenant/groups", GroupsView, { label: "Groups and processors", needs: (may) => may.seeWork }),
  view("tenants/:tenant/groups/:kind/:name", GroupView, {
    needs: (may, { kind }) => may.seeWork && (kind === "group" || kind === "processor"),
  }),

  view("tenants/:tenant/queues", QueuesView, { label: "Queues", needs: (may) => may.seeWork }),
  view("tenants/:tenant/queues/:name", QueueView, { needs: (may, { name }) => may.to("read", name + QUEUE_SUFFIX) }),
  view("tenants/:tenant/functions", AppsView, { label: "Functions", needs: (may) => may.seeWork }),
  view("tenants/:tenant/functions/:app", AppView, { needs: (may, { app }) => may.to("read", app + APP_SUFFIX) }),
  view("tenants/:tenant/functions/:app/:id", InvocationView, {
    needs: (may, { app }) => may.to("read", app + APP_SUFFIX),
  }),

  view("tenants/:tenant/tokens", TokensView, { label: "Tokens", needs: (may) => may.to("manage") }),
  view("tenants/:tenant/audit", TenantAuditView, { label: "Audit trail", needs: (may) => may.toAll("manage") }),
];
