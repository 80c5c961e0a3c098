/** Finds the view at an address, and the links around it, among those that a token may open. */
import type { Permissions } from "./state/session.ts";
import { type ViewEntry, type ViewParams, VIEWS } from "./view-table.ts";

export interface FoundView {
  entry: ViewEntry;
  steps: string[];
  params: ViewParams;
}

/** An address without steps is the token's start page. */
export function findView(asked: string[], may: Permissions): FoundView | undefined {
  const start = may.ownTenant === undefined ? VIEWS[0]!.pattern : ["tenants", may.ownTenant];
  const steps = asked.length === 0 ? start : asked;
  for (const entry of VIEWS) {
    const params = match(entry.pattern, steps);
    if (params === undefined) continue;
    const isInReach = may.isAdmin || (isOfTenant(entry) && params.tenant === may.ownTenant);
    return isInReach && (entry.needs?.(may, params) ?? true) ? { entry, steps, params } : undefined;
  }
  return undefined;
}

function match(pattern: string[], steps: string[]): ViewParams | undefined {
  if (pattern.length !== steps.length) return undefined;
  const params: ViewParams = {};
  for (const [index, part] of pattern.entries()) {
    if (part.startsWith(":")) params[part.slice(1)] = steps[index]!;
    else if (part !== steps[index]) return undefined;
  }
  return params;
}

function isOfTenant({ pattern }: ViewEntry): boolean {
  return pattern[0] === "tenants" && pattern[1] === ":tenant";
}

export function isTab(entry: ViewEntry): boolean {
  return entry.label !== undefined && isOfTenant(entry);
}

export function menuOf(may: Permissions): FoundView[] {
  const entries = VIEWS.filter((entry) => entry.label !== undefined && !isOfTenant(entry));
  return entries.flatMap(({ pattern }) => findView(pattern, may) ?? []);
}

export function tabsOf(tenant: string, may: Permissions): FoundView[] {
  return VIEWS.filter(isTab).flatMap(({ pattern }) => findView(pattern.with(1, tenant), may) ?? []);
}

/** The views whose addresses lead to this one, outermost first, but for the one that the menu marks. */
export function ancestorsOf({ steps }: FoundView, may: Permissions): FoundView[] {
  return steps.slice(2).flatMap((_, index) => findView(steps.slice(0, index + 2), may) ?? []);
}
