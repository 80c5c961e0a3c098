/** The header around every view, and the router that picks the view from the URL. */
import type { JSX } from "preact";
import { Brand, Heading, Links, Name } from "./parts/text.tsx";
import { useSession } from "./state/session.ts";
import { linkTo, useViewPath } from "./state/view-path.ts";
import { ClusterView } from "./views/cluster.tsx";
import { InterferenceView } from "./views/interference.tsx";
import { TailView } from "./views/tail.tsx";
import { isSection, TenantView } from "./views/tenant.tsx";
import { TenantsView } from "./views/tenants.tsx";

const ADMIN_VIEWS = new Map([
  ["tenants", { label: "Tenants", View: TenantsView }],
  ["interference", { label: "Interference", View: InterferenceView }],
  ["cluster", { label: "Cluster", View: ClusterView }],
]);

export function Layout({ isReached, onSignOut }: { isReached: boolean; onSignOut: () => void }): JSX.Element {
  const { ownTenant } = useSession();
  const asked = useViewPath();
  const home = ownTenant === undefined ? ["tenants"] : ["tenants", ownTenant];
  const viewPath = asked.length === 0 ? home : asked;
  return (
    <>
      <header class="top">
        <a href="#/" class="brand">
          <Brand />
        </a>
        {ownTenant === undefined && <Links label="Views" views={[...ADMIN_VIEWS]} current={viewPath[0]} />}
        <span class="signed-in">{ownTenant === undefined ? "Admin" : <Name of={ownTenant} />}</span>
        <button type="button" onClick={onSignOut}>
          Sign out
        </button>
      </header>
      <main>
        {!isReached && (
          <p role="alert" class="notice bad banner">
            The server does not answer. What you see may be out of date; the console keeps trying.
          </p>
        )}
        {viewAt(viewPath, ownTenant) ?? <NotFound />}
      </main>
    </>
  );
}

function viewAt(viewPath: string[], ownTenant: string | undefined): JSX.Element | undefined {
  const [first = "", tenant, section = "books", book] = viewPath;
  if (viewPath.length > 4) return undefined;
  if (tenant === undefined) {
    const View = ownTenant === undefined ? ADMIN_VIEWS.get(first)?.View : undefined;
    return View && <View />;
  }
  if (first !== "tenants" || tenant !== (ownTenant ?? tenant) || !isSection(section)) return undefined;
  if (book === undefined) return <TenantView key={tenant} tenant={tenant} section={section} />;
  return section === "books" ? <TailView key={linkTo(...viewPath)} tenant={tenant} book={book} /> : undefined;
}

function NotFound(): JSX.Element {
  return (
    <>
      <Heading title="Nothing here" />
      <p class="empty">
        There is no such page, or this token may not see it. <a href="#/">Go to the start</a>.
      </p>
    </>
  );
}
