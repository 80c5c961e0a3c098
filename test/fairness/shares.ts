import { TenantWeights } from "../../packages/vlog/fairness/tenant-weights.ts";
import type { TenantRow } from "../../packages/vlog/index/catalog.ts";
import { ManualHost } from "../../testbed/manual-host.ts";

export const [NOISY, QUIET, GOLD] = [1, 2, 3];

/** `GOLD` has a weight of 3, and the others none. */
export function sharing(isFair = true) {
  const host = new ManualHost();
  const tenant = (id: number) => ({ settings: id === GOLD ? { weight: 3 } : {} }) as TenantRow;
  return { host, weights: new TenantWeights(host, { tenant }, isFair) };
}
