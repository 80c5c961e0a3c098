import type { ComponentChildren } from "preact";
import { Unreachable } from "../state/api.ts";
import type { Get } from "../state/polling.ts";

/** The tenant whose work is checked. */
export interface Place {
  get: Get;
  nowMs: () => number;
  tenant: string;
  titleOf: (noun: string, name: string) => ComponentChildren;
}

/** Something that needs attention. */
export interface Finding {
  /** Stays the same from one check to the next. */
  key: string;
  tone: "bad" | "warn";
  /** A word or two, such as "stalled". */
  badge: string;
  /** Names the thing. */
  title: ComponentChildren;
  /** Plain text, which may quote a user's. */
  detail: string;
  /** The view where it is fixed, and the text of the link to it. */
  fix?: { link: string; label: string };
}

/** Why a check left something out: it has yet to get there, there is too much, or the token may not see it. */
export type Gap = "pending" | "cut" | "forbidden";

export interface CheckResult {
  /** What was looked at, such as "3 servers". */
  checked: string;
  findings: Finding[];
  gap?: Gap | undefined;
  /** The records and jobs that wait in what was looked at. */
  lag?: number;
}

/** What could not be checked is not known to be sound, so it needs attention too. */
export function unchecked(key: string, title: ComponentChildren, error: unknown, fix?: Finding["fix"]): Finding {
  const reason = error instanceof Error ? error.message : String(error);
  const tone = error instanceof Unreachable ? "bad" : "warn";
  return {
    key: `unchecked ${key}`,
    tone,
    badge: "not checked",
    title,
    detail: `The check failed: ${reason}`,
    ...(fix && { fix }),
  };
}
