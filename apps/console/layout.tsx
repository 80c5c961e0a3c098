/** What surrounds every view: the header, the trail or the tenant's tabs, and notices. */
import type { ComponentChildren, JSX } from "preact";
import { Brand, Heading, Name, NameLink } from "./parts/text.tsx";
import { ancestorsOf, findView, type FoundView, isTab, menuOf, tabsOf } from "./router.ts";
import { linkTo, useAddress } from "./state/address.ts";
import { useSession } from "./state/session.ts";
import { TenantPage } from "./views/tenant.tsx";

type LayoutProps = { isReached: boolean; notice: ComponentChildren; onSignOut: () => void };

export function Layout({ isReached, notice, onSignOut }: LayoutProps): JSX.Element {
  const { may, notify } = useSession();
  const found = findView(useAddress().steps, may);
  return (
    <>
      <header class="top">
        <a href="#/" class="brand">
          <Brand />
        </a>
        {may.isAdmin && (
          <Links label="Views" to={menuOf(may)} isCurrent={({ steps }) => steps[0] === found?.steps[0]} />
        )}
        <span class="signed-in">{may.ownTenant === undefined ? "Admin" : <Name of={may.ownTenant} />}</span>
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
        {found === undefined ? <NotFound /> : <Page of={found} />}
      </main>
      <div class="toast" aria-live="polite">
        {notice}
        {notice !== undefined && (
          <button type="button" class="quiet" onClick={() => notify(undefined)}>
            Dismiss
          </button>
        )}
      </div>
    </>
  );
}

function Page({ of: found }: { of: FoundView }): JSX.Element {
  const { may } = useSession();
  const { entry, steps, params } = found;
  const view = <entry.View key={linkTo(...steps)} {...params} />;
  const tenant = isTab(entry) ? params.tenant : undefined;
  return (
    <>
      {tenant === undefined ? (
        [<Trail through={ancestorsOf(found, may)} />, view]
      ) : (
        <TenantPage key={tenant} tenant={tenant}>
          <Links label="Parts of the tenant" to={tabsOf(tenant, may)} isCurrent={(tab) => tab.entry === entry} />
          {view}
        </TenantPage>
      )}
    </>
  );
}

function Trail({ through }: { through: FoundView[] }): JSX.Element | null {
  if (through.length === 0) return null;
  return (
    <nav class="trail" aria-label="Trail">
      {through.map(({ entry: { pattern, label }, steps }) => (
        <NameLink of={(pattern.at(-1)!.startsWith(":") ? undefined : label) ?? steps.at(-1)!} to={steps} />
      ))}
    </nav>
  );
}

type LinksProps = { label: string; to: FoundView[]; isCurrent: (view: FoundView) => boolean };

function Links({ label, to, isCurrent }: LinksProps): JSX.Element {
  return (
    <nav class="tabs" aria-label={label}>
      {to.map((view) => (
        <a href={linkTo(...view.steps)} aria-current={isCurrent(view) ? "page" : undefined}>
          {view.entry.label}
        </a>
      ))}
    </nav>
  );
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
