import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import { Action } from "../../parts/action.tsx";
import type { FormFields } from "../../parts/form.tsx";
import { Name } from "../../parts/text.tsx";
import { plural } from "../../state/format.ts";
import { useSession } from "../../state/session.ts";

interface RewindProps {
  name: string;
  /** Absent for a service, which is rewound in every tenant. */
  tenant?: string;
  route: string;
}

/** No record is this late, so a group that goes on from here is at the end, whatever any clock says. */
const END_OF_TIME = "9999-12-31T23:59:59Z";

const TARGETS = {
  time: {
    label: "A time",
    effect:
      "Records from that time on are handled, again if they were before. Earlier ones that still wait are skipped.",
  },
  seq: {
    label: "A seq",
    effect: "Records after that seq are handled, again if they were before. Earlier ones that still wait are skipped.",
  },
  start: { label: "The start", effect: "Every record that is still kept is handled again." },
  end: { label: "The end", effect: "Every record that waits is skipped, and never handled." },
};
type Target = keyof typeof TARGETS;

export function Rewind({ name, tenant, route }: RewindProps): JSX.Element {
  const { api } = useSession();
  const where = tenant === undefined ? "every tenant" : <Name of={tenant} />;

  async function run(fields: FormFields): Promise<ComponentChildren> {
    const { cursor, tenants } = await api.send<{ cursor?: number; tenants?: number }>("POST", route, bodyOf(fields));
    return (
      <>
        <Name of={name} /> was rewound
        {tenants === undefined ? `, and goes on after seq ${cursor}` : ` in ${plural(tenants, "tenant")}`}.
      </>
    );
  }

  const title = (
    <>
      Rewind the group <Name of={name} /> in {where}?
    </>
  );
  return (
    <Action label="Rewind" run={run} ask={{ title, confirm: "Rewind group", isDestructive: true }}>
      <TargetFields />
    </Action>
  );
}

function TargetFields(): JSX.Element {
  const [target, setTarget] = useState<Target>("time");
  return (
    <>
      <label class="field">
        Rewind to
        <select name="target" value={target} onChange={(event) => setTarget(event.currentTarget.value as Target)}>
          {Object.entries(TARGETS).map(([value, { label }]) => (
            <option value={value}>{label}</option>
          ))}
        </select>
      </label>
      {target === "time" && (
        <label key="time" class="field">
          Time, in UTC
          <input name="time" type="datetime-local" step="1" max="9999-12-31T23:59" required />
        </label>
      )}
      {target === "seq" && (
        <label key="seq" class="field">
          After seq
          <input name="seq" type="number" min="0" required />
        </label>
      )}
      <p>{TARGETS[target].effect} Members that are running drop their work, and go on from there.</p>
    </>
  );
}

function bodyOf(fields: FormFields): object {
  const target = fields.text("target") as Target;
  if (target === "time") return { since: new Date(`${fields.text("time")}Z`).toISOString() };
  return target === "end" ? { since: END_OF_TIME } : { after: fields.whole("seq") ?? 0 };
}
