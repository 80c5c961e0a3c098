/** The list of what needs attention. It is green only when every check has seen all, and none has found anything. */
import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { type CheckResult, type Finding, type Gap, unchecked } from "../checks/finding.ts";
import { Badge, Card, Message } from "../parts/text.tsx";
import { Unreachable } from "../state/api.ts";
import { count, plural } from "../state/format.ts";
import type { Loadable } from "../state/polling.ts";

/** Checks take several requests each, so they run less often than a view refreshes. */
export const CHECK_MS: number = 5000;
const FOLDED_FINDINGS = 12;
const GAPS: Record<Gap, string> = {
  pending: "Checking…",
  cut: "Nothing was found, but there is too much to check it all.",
  forbidden: "Nothing was found in what this token may see.",
};

/** `checks` is by what each one looks at, as in "The cluster". */
export function Attention({ checks }: { checks: Record<string, Loadable<CheckResult>> }): JSX.Element {
  const [isUnfolded, setIsUnfolded] = useState(false);
  const all = Object.entries(checks);
  const failed = all.filter(([, { error }]) => error !== undefined);
  const outage = failed.find(([, { error }]) => error instanceof Unreachable)?.[1].error;
  const failures = outage
    ? [unchecked("server", "Everything", outage)]
    : failed.map(([name, { error }]) => unchecked(name, name, error));
  const findings = [...failures, ...all.flatMap(([, { value }]) => value?.findings ?? [])];
  findings.sort((a, b) => Number(b.tone === "bad") - Number(a.tone === "bad"));
  const checked = all.flatMap(([, { value, error }]) => (value && error === undefined ? value.checked : []));
  const gaps = all.map(([, { value }]) => value?.gap);
  const isChecking = checked.length + failed.length < all.length || gaps.includes("pending");
  const gap = isChecking ? "pending" : gaps.find((each) => each !== undefined);
  const shown = isUnfolded ? findings : findings.slice(0, FOLDED_FINDINGS);
  const tone = findings[0]?.tone ?? (gap ? "plain" : "good");
  const needs = `Needs attention: ${plural(findings.length, "item")}.`;
  return (
    <Card title="Health">
      <p role="status" class={`notice ${tone}`}>
        {findings.length > 0 ? needs : gap ? GAPS[gap] : "All is healthy."}
      </p>
      {shown.length > 0 && (
        <ul class="findings" aria-label="Needs attention">
          {shown.map((finding) => (
            <Item key={finding.key} of={finding} />
          ))}
        </ul>
      )}
      {findings.length > FOLDED_FINDINGS && (
        <div class="actions">
          <button type="button" aria-expanded={isUnfolded} onClick={() => setIsUnfolded(!isUnfolded)}>
            {isUnfolded ? "Show fewer" : `Show all ${count(findings.length)}`}
          </button>
        </div>
      )}
      {checked.length > 0 && (
        <p class="hint">
          Checked{isChecking && " so far"}: {checked.join("; ")}.
        </p>
      )}
    </Card>
  );
}

function Item({ of: { tone, badge, title, detail, fix } }: { of: Finding }): JSX.Element {
  return (
    <li>
      <Badge tone={tone}>{badge}</Badge>
      <div>
        <b>{title}</b>
        <p class="hint">
          <Message of={detail} />
        </p>
      </div>
      {fix && fix.link !== location.hash && <a href={fix.link}>{fix.label}</a>}
    </li>
  );
}
