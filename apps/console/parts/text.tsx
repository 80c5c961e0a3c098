import type { ComponentChildren, JSX } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { linkTo } from "../state/address.ts";
import { type QueryParams, withQuery } from "../state/api.ts";
import { storedText, withCodes } from "./stored-text.tsx";

export type Tone = "good" | "warn" | "bad" | "plain";

const UNFOLDED_CHIPS = 6;

/** A name, tag, key or id that a user chose. */
export function Name({ of }: { of: string }): JSX.Element {
  return <span class="name stored">{storedText(of, "name")}</span>;
}

/** A sentence that may hold users' text, such as an error's message. */
export function Message({ of }: { of: string }): JSX.Element {
  return <span class="stored">{storedText(of, "text")}</span>;
}

/** A block of users' text, such as JSON or a stack trace. It scrolls if it is long. */
export function Code({ of }: { of: string }): JSX.Element {
  return <code class="data stored">{storedText(of, "text")}</code>;
}

export function NameLink({ of, to, query = {} }: { of: string; to: string[]; query?: QueryParams }): JSX.Element {
  return (
    <a href={withQuery(linkTo(...to), query)}>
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

/** Like `Chips`, for a list that may be long. The rest opens on request. */
export function FoldedChips({ of }: { of: readonly string[] }): JSX.Element {
  return (
    <>
      <Chips of={of.slice(0, UNFOLDED_CHIPS)} />
      {of.length > UNFOLDED_CHIPS && (
        <details class="folded">
          <summary>and {of.length - UNFOLDED_CHIPS} more</summary>
          <Chips of={of.slice(UNFOLDED_CHIPS)} />
        </details>
      )}
    </>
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

interface TitledProps {
  title: string;
  /** Buttons, shown beside the title. */
  actions?: ComponentChildren;
  children?: ComponentChildren;
}

/** A view's title. It takes the focus when the view opens, as a new page would. */
export function Heading({ title, actions, children }: TitledProps): JSX.Element {
  const heading = useRef<HTMLHeadingElement>(null);
  useLayoutEffect(() => {
    document.title = `${withCodes(title)} · Weftlog`;
    scrollTo(0, 0);
    heading.current!.focus({ preventScroll: true });
  }, [title]);
  return (
    <div class="titled">
      <div class="heading">
        <h1 ref={heading} tabIndex={-1}>
          <Name of={title} />
        </h1>
        {children && <p class="hint">{children}</p>}
      </div>
      {actions && <div class="actions">{actions}</div>}
    </div>
  );
}

export function Card({ title, actions, children }: TitledProps): JSX.Element {
  const id = useId();
  return (
    <section class="card" aria-labelledby={id}>
      <div class="titled">
        <h2 id={id}>{title}</h2>
        {actions && <div class="actions">{actions}</div>}
      </div>
      {children}
    </section>
  );
}
