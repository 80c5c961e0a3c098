import type { ComponentChildren, JSX } from "preact";

export interface Tile {
  title: string;
  figure: ComponentChildren;
  /** Shown under the figure. */
  detail?: ComponentChildren;
  /** A button, shown beside the title. */
  action?: ComponentChildren;
}

/** A grid of labelled figures. */
export function Tiles({ of }: { of: Tile[] }): JSX.Element {
  return (
    <dl class="tiles">
      {of.map(({ title, figure, detail, action }) => (
        <div key={title}>
          <dt>{title}</dt>
          <dd>
            <b>{figure}</b>
            {detail}
          </dd>
          {action && <dd class="tile-action">{action}</dd>}
        </div>
      ))}
    </dl>
  );
}

/** A list of labelled values. One whose value is `undefined` or `false` is left out. */
export function Facts({ of }: { of: Record<string, ComponentChildren> }): JSX.Element {
  const given = Object.entries(of).filter(([, value]) => value !== undefined && value !== false);
  return (
    <dl class="facts">
      {given.map(([title, value]) => (
        <div key={title}>
          <dt>{title}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}
