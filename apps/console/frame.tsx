/** What surrounds every view, and which view an address leads to. */
import type { JSX } from "preact";
import { Brand, Heading, Links, Name } from "./parts/text.tsx";
import { linkTo, usePlace } from "./state/places.ts";
import { useSession } from "./state/session.ts";
import { Cluster } from "./views/cluster.tsx";
import { Interference } from "./views/interference.tsx";
import { Tail } from "./views/tail.tsx";
import { isSection, Tenant } from "./views/tenant.tsx";
import { Tenants } from "./views/tenants.tsx";

const ADMIN_VIEWS = new Map([
  ["tenants", { label: "Tenants", View: Tenants }],
  ["interference", { label: "Interference", View: Interference }],
  ["cluster", { label: "Cluster", View: Cluster }],
]);

export function Frame({ isReached, onSignOut }: { isReached: boolean; onSignOut: () => void }): JSX.Element {
  const { ownTenant } = useSession();
  const asked = usePlace();
  const home = ownTenant === undefined ? ["tenants"] : ["tenants", ownTenant];
  const place = asked.length === 0 ? home : asked;
  const links = [...ADMIN_VIEWS].map(([name, { label }]) => ({ label, to: linkTo(name), isHere: place[0] === name }));
  return (
    <>
      <header class="top">
        <a href="#/" class="brand">
          <Brand />
        </a>
        {ownTenant === undefined && <Links label="Views" links={links} />}
        <span class="holder">{ownTenant === undefined ? "Admin" : <Name of={ownTenant} />}</span>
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
        {viewAt(place, ownTenant) ?? <Nowhere />}
      </main>
    </>
  );
}

function viewAt(place: string[], ownTenant: string | undefined): JSX.Element | undefined {
  const [first = "", tenant, section = "books", book] = place;
  if (place.length > 4) return undefined;
  if (tenant === undefined) {
    const View = ownTenant === undefined ? ADMIN_VIEWS.get(first)?.View : undefined;
    return View && <View />;
  }
  if (first !== "tenants" || tenant !== (ownTenant ?? tenant) || !isSection(section)) return undefined;
  if (book === undefined) return <Tenant key={tenant} tenant={tenant} section={section} />;
  return section === "books" ? <Tail key={linkTo(...place)} tenant={tenant} book={book} /> : undefined;
}

function Nowhere(): JSX.Element {
  return (
    <>
      <Heading title="Nothing here" />
      <p class="empty">
        There is no such page, or this token may not see it. <a href="#/">Go to the start</a>.
      </p>
    </>
  );
}
