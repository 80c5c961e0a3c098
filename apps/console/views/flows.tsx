/** A flow diagram of who slows whom: culprits on the left, victims on the right, and a band for each wait. */
import type { JSX } from "preact";
import { type InterferencePair, type Resource, RESOURCES } from "../../../packages/wire/interference.ts";
import { Name } from "../parts/text.tsx";
import { seconds } from "../state/format.ts";

type Side = "culprit" | "victim";

/** A tenant on one side of the diagram, with the sum of its bands. */
interface End {
  tenant: string;
  seconds: number;
}

const MAX_BANDS = 10;
/** In the SVG's coordinates, x is a percentage of the width and y is in pixels. */
const ROW_PX = 62;
const WIDEST_END_PX = 44;
const THINNEST_BAND_PX = 2;

const MEANINGS: Record<Resource, string> = {
  cpu: "a gateway's time",
  window: "a shard's writes",
  reads: "a shard's reads",
};

export function ResourceName({ of }: { of: Resource }): JSX.Element {
  return <span class={`resource ${of}`}>{of}</span>;
}

/** `pairs` is worst first, and not empty. */
export function Flows({ pairs: all }: { pairs: InterferencePair[] }): JSX.Element {
  const worst = all.slice(0, MAX_BANDS);
  const culprits = endsOf(worst, "culprit");
  const victims = endsOf(worst, "victim");
  const rank = (pair: InterferencePair): number =>
    culprits.findIndex(({ tenant }) => tenant === pair.culprit) * victims.length +
    victims.findIndex(({ tenant }) => tenant === pair.victim);
  // In this order, the bands that meet at one tenant do not cross each other.
  const pairs = worst.toSorted((a, b) => rank(a) - rank(b));
  const heightPx = Math.max(culprits.length, victims.length, worst.length / 2, 2) * ROW_PX;
  const pxPerSecond = WIDEST_END_PX / Math.max(culprits[0]!.seconds, victims[0]!.seconds);
  const from = stack(pairs, "culprit", culprits, heightPx, pxPerSecond);
  const to = stack(pairs, "victim", victims, heightPx, pxPerSecond);
  const label = `${worst[0]!.culprit} slows ${worst[0]!.victim} the most. The table gives the figures.`;
  return (
    <figure>
      <div class="flows" role="img" aria-label={label}>
        <b>Culprits</b>
        <span />
        <b class="victims">Victims</b>
        <Ends of={culprits} verb="caused" />
        <svg viewBox={`0 0 100 ${heightPx}`} height={heightPx} preserveAspectRatio="none">
          {pairs.map((pair, index) => (
            <path class={pair.resource} d={band(from[index]!, to[index]!, pair.seconds * pxPerSecond)} />
          ))}
        </svg>
        <Ends of={victims} verb="waited" />
      </div>
      <figcaption>
        {RESOURCES.map((resource) => (
          <span>
            <ResourceName of={resource} />: {MEANINGS[resource]}
          </span>
        ))}
        {all.length > pairs.length && <span>The worst {MAX_BANDS} waits are drawn.</span>}
      </figcaption>
    </figure>
  );
}

function Ends({ of, verb }: { of: End[]; verb: string }): JSX.Element {
  return (
    <div class="ends">
      {of.map((end) => (
        <div class={verb} title={end.tenant}>
          <Name of={end.tenant} />
          <small>
            {verb} {seconds(end.seconds)}
          </small>
        </div>
      ))}
    </div>
  );
}

function endsOf(pairs: InterferencePair[], side: Side): End[] {
  const sums = new Map<string, number>();
  for (const pair of pairs) sums.set(pair[side], (sums.get(pair[side]) ?? 0) + pair.seconds);
  return Array.from(sums, ([tenant, sum]) => ({ tenant, seconds: sum })).sort((a, b) => b.seconds - a.seconds);
}

/** The top of each pair's band on one side. Tenants are spaced evenly, and each one's bands lie edge to edge. */
function stack(pairs: InterferencePair[], side: Side, ends: End[], heightPx: number, pxPerSecond: number): number[] {
  const middleOf = (index: number): number => ((index + 0.5) * heightPx) / ends.length;
  const tops = new Map(ends.map((end, index) => [end.tenant, middleOf(index) - (end.seconds * pxPerSecond) / 2]));
  return pairs.map((pair) => {
    const top = tops.get(pair[side])!;
    tops.set(pair[side], top + pair.seconds * pxPerSecond);
    return top;
  });
}

function band(left: number, right: number, thicknessPx: number): string {
  const px = Math.max(thicknessPx, THINNEST_BAND_PX);
  return `M0 ${left}C50 ${left} 50 ${right} 100 ${right}v${px}C50 ${right + px} 50 ${left + px} 0 ${left + px}z`;
}
