import type { ComponentChildren, JSX } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { linkTo } from "../state/view-path.ts";

export type Tone = "good" | "warn" | "bad" | "plain";

/** Text that a user chose. It is isolated, so that a right-to-left name cannot reorder the text around it. */
export function Name({ of }: { of: string }): JSX.Element {
  return <bdi class="name">{of}</bdi>;
}

export function NameLink({ of, to }: { of: string; to: string[] }): JSX.Element {
  return (
    <a href={linkTo(...to)}>
      <Name of={of} />
    </a>
  );
}

export function TenantLink({ tenant }: { tenant: string }): JSX.Element {
  // A reserved name, such as that of the reads across tenants, has no page.
  if (tenant.startsWith("$")) return <Name of={tenant} />;
  return <NameLink of={tenant} to={["tenants", tenant]} />;
}

export function Chips({ of }: { of: readonly string[] }): JSX.Element {
  return (
    <span class="chips">
      {of.map((text) => (
        <Name of={text} />
      ))}
    </span>
  );
}

export function Badge({ tone, children }: { tone: Tone; children: ComponentChildren }): JSX.Element {
  return <span class={`badge ${tone}`}>{children}</span>;
}

export function Brand(): JSX.Element {
  return (
    <>
      <img src="console/icon.svg" alt="" width={26} height={26} />
      Weftlog
    </>
  );
}

/** A view's title. It takes the focus when the view opens, as a new page would. */
export function Heading({ title, children }: { title: string; children?: ComponentChildren }): JSX.Element {
  const heading = useRef<HTMLHeadingElement>(null);
  useLayoutEffect(() => {
    document.title = `${title} · Weftlog`;
    scrollTo(0, 0);
    heading.current!.focus({ preventScroll: true });
  }, [title]);
  return (
    <div class="heading">
      <h1 ref={heading} tabIndex={-1}>
        <Name of={title} />
      </h1>
      {children && <p class="hint">{children}</p>}
    </div>
  );
}

export function Card({ title, children }: { title: string; children: ComponentChildren }): JSX.Element {
  const id = useId();
  return (
    <section class="card" aria-labelledby={id}>
      <h2 id={id}>{title}</h2>
      {children}
    </section>
  );
}

interface LinksProps {
  label: string;
  views: [name: string, view: { label: string }][];
  current: string | undefined;
  /** The view path that each name is appended to. */
  under?: string[];
}

export function Links({ label, views, current, under = [] }: LinksProps): JSX.Element {
  return (
    <nav aria-label={label}>
      {views.map(([name, view]) => (
        <a href={linkTo(...under, name)} aria-current={name === current ? "page" : undefined}>
          {view.label}
        </a>
      ))}
    </nav>
  );
}
