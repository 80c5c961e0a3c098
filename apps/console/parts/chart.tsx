/** A small line chart over time, in plain SVG. The pointer and the arrow keys pick the moment that its legend shows. */
import type { JSX, TargetedPointerEvent } from "preact";
import { useState } from "preact/hooks";
import { age, NONE } from "../state/format.ts";

export interface ChartLine<Point> {
  name: string;
  /** `undefined` leaves a gap. */
  of: (point: Point) => number | undefined;
}

interface ChartProps<Point> {
  title: string;
  /** Oldest first. The last is at the right edge. */
  points: readonly Point[];
  /** Two at most. */
  lines: ChartLine<Point>[];
  format: (value: number) => string;
}

export const CHART_SPAN_MS: number = 300_000;
/** Samples that began a moment ago get a shorter axis, so that their line can be seen. */
const SPANS_MS = [30_000, 60_000, 120_000];
const KEY_STEPS: Record<string, number> = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

export function Chart<Point extends { time: string }>(props: ChartProps<Point>): JSX.Element {
  const { title, points, lines, format } = props;
  const [picked, pick] = useState<number | undefined>(undefined);
  const times = points.map(({ time }) => Date.parse(time));
  const spanMs = SPANS_MS.find((ms) => ms >= (times.at(-1) ?? 0) - (times[0] ?? 0)) ?? CHART_SPAN_MS;
  // Both axes run from 0 to 100, and the SVG is stretched to fit.
  const xs = times.map((ms) => 100 - (100 * (times.at(-1)! - ms)) / spanMs);
  const peak = Math.max(0, ...lines.flatMap(({ of }) => points.map((point) => of(point) ?? 0)));
  const at = Math.min(picked ?? Infinity, points.length - 1);
  const textOf = ({ of }: ChartLine<Point>): string => {
    const value = points[at] && of(points[at]);
    return value === undefined ? NONE : format(value);
  };

  function follow({ clientX, currentTarget }: TargetedPointerEvent<HTMLElement>): void {
    const { left, width } = currentTarget.getBoundingClientRect();
    const distances = xs.map((x) => Math.abs(x - (100 * (clientX - left)) / width));
    if (xs.length > 0) pick(distances.indexOf(Math.min(...distances)));
  }

  function step(event: KeyboardEvent): void {
    const by = KEY_STEPS[event.key];
    if (by === undefined || points.length === 0) return;
    event.preventDefault();
    pick(Math.max(0, Math.min(at + by, points.length - 1)));
  }

  return (
    <figure class="chart" aria-label={title}>
      <figcaption aria-live={picked === undefined ? "off" : "polite"}>
        <b>{title}</b>
        {lines.map((line, index) => (
          <span class={`line-${index}`}>
            {line.name} <strong>{textOf(line)}</strong>
          </span>
        ))}
      </figcaption>
      <div
        class="plot"
        role="img"
        aria-label={`${title} over ${age(spanMs)}, with a peak of ${format(peak)}. The arrow keys pick a moment.`}
        tabIndex={0}
        onPointerMove={follow}
        onPointerLeave={() => pick(undefined)}
        onKeyDown={step}
        onBlur={() => pick(undefined)}
      >
        <svg aria-hidden="true" viewBox="0 0 100 100" preserveAspectRatio="none">
          {lines.map(({ of }, index) => (
            <path class={`line-${index}`} d={pathOf(xs, points.map(of), peak)} />
          ))}
          {picked !== undefined && <line x1={xs[at]} x2={xs[at]} y1={0} y2={100} />}
        </svg>
        {peak > 0 && <small>{format(peak)}</small>}
      </div>
      <div class="axis">
        <span>{age(spanMs)} ago</span>
        <span>{picked === undefined ? "now" : `${points[at]?.time.slice(11, 19)} UTC`}</span>
      </div>
    </figure>
  );
}

/** Each run of values starts with a segment of no length, so that a lone value shows as a dot. */
function pathOf(xs: number[], values: (number | undefined)[], peak: number): string {
  const parts = values.map((value, index) => {
    if (value === undefined) return "";
    const point = `${xs[index]!.toFixed(2)} ${(100 - (100 * value) / (peak || 1)).toFixed(2)}`;
    return values[index - 1] === undefined ? `M${point}h0` : `L${point}`;
  });
  return parts.join("");
}
