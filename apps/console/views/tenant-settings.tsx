/** A tenant's quota, weight and retention, each edited one field at a time, and its deletion. */
import type { JSX } from "preact";
import type { Quota, TenantInfo, Usage } from "../../../packages/wire/calls.ts";
import { Action } from "../parts/action.tsx";
import { EditAmount } from "../parts/edit-amount.tsx";
import { Card, Name } from "../parts/text.tsx";
import { Tiles } from "../parts/tiles.tsx";
import { linkTo, navigate } from "../state/address.ts";
import { path } from "../state/api.ts";
import { bytes, count } from "../state/format.ts";
import { usePolled } from "../state/polling.ts";
import { useSession } from "../state/session.ts";
import { BYTES, PLAIN } from "../state/units.ts";
import { retentionTiles } from "./books/retention.tsx";

function usePatch({ name }: TenantInfo): (changes: object) => Promise<unknown> {
  const { api } = useSession();
  return (changes) => api.send("PATCH", path`tenants/${name}`, changes);
}

export function EditQuota({ of, field, title }: { of: TenantInfo; field: keyof Quota; title: string }): JSX.Element {
  const patch = usePatch(of);
  const isOfBytes = field.includes("Bytes");
  return (
    <EditAmount
      title={field.endsWith("PerSecond") ? `${title} per second` : title}
      owner={of.name}
      value={of.quota?.[field]}
      kind="count"
      units={isOfBytes ? BYTES : PLAIN}
      usualUnit={isOfBytes ? "MiB" : undefined}
      placeholder="the default"
      save={(value) => patch({ merge: { quota: { [field]: value } } })}
    >
      <p class="hint">Empty means the server's default, which may be no limit. 0 allows none at all.</p>
    </EditAmount>
  );
}

export function SettingsCard({ of }: { of: TenantInfo }): JSX.Element {
  const { may } = useSession();
  const patch = usePatch(of);
  const reach = (
    <>
      every book of <Name of={of.name} /> that has no retention of its own
    </>
  );
  const editWeight = may.isAdmin && (
    <EditAmount
      title="Weight"
      owner={of.name}
      value={of.weight}
      kind="ratio"
      units={PLAIN}
      placeholder="1"
      save={(weight) => patch({ weight })}
    >
      <p class="hint">When tenants want more than there is, they get shares in the ratio of their weights.</p>
    </EditAmount>
  );
  const tiles = [
    { title: "Weight", figure: of.weight ?? 1, action: editWeight },
    ...retentionTiles(
      of.retention ?? {},
      "each book's default",
      may.toAll("manage") && { owner: of.name, reach, patch },
    ),
  ];
  return (
    <Card title="Settings" actions={may.isAdmin && <DeleteTenant tenant={of.name} />}>
      <Tiles of={tiles} />
    </Card>
  );
}

function DeleteTenant({ tenant }: { tenant: string }): JSX.Element {
  const { api } = useSession();
  const name = <Name of={tenant} />;

  async function remove(): Promise<JSX.Element> {
    await api.send("DELETE", path`tenants/${tenant}`);
    navigate(linkTo("tenants"), "replace");
    return <>The tenant {name} was deleted.</>;
  }

  const ask = { title: <>Delete the tenant {name}?</>, confirm: "Delete for good", isDestructive: true, typed: tenant };
  return (
    <Action label="Delete tenant" ask={ask} run={remove}>
      <Contents tenant={tenant} />
    </Action>
  );
}

function Contents({ tenant }: { tenant: string }): JSX.Element {
  const { value } = usePolled((get) => get<Usage>(path`tenants/${tenant}/usage`));
  const sized = (size: (usage: Usage) => string): string => (value === undefined ? "" : ` (${size(value)})`);
  return (
    <p>
      This deletes all its books{sized((usage) => count(usage.books))}, records
      {sized((usage) => bytes(usage.storedBytes))} and tokens{sized((usage) => count(usage.tokens))}, with its groups,
      queues and functions. This cannot be undone.
    </p>
  );
}
