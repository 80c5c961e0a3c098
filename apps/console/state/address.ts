/** A view's address, such as #/tenants/acme/books?prefix=or, is the URL's fragment, which is never sent to a server. */
import { useLayoutEffect, useState } from "preact/hooks";
import { type QueryParams, withQuery } from "./api.ts";

export interface Address {
  steps: string[];
  query: URLSearchParams;
}

/** "replace" adds no entry to the history, which suits a change at each keystroke. */
type HistoryMode = "push" | "replace";

export function linkTo(...steps: string[]): string {
  return `#/${steps.map(encodeURIComponent).join("/")}`;
}

export function navigate(link: string, mode: HistoryMode = "push"): void {
  if (link === location.hash) return;
  history[mode === "push" ? "pushState" : "replaceState"](null, "", link);
  dispatchEvent(new Event("hashchange"));
}

export function currentAddress(): Address {
  const [, path = "", search] = /^([^?]*)(.*)$/s.exec(location.hash)!;
  const query = new URLSearchParams(search);
  try {
    return { steps: path.split("/").slice(1).filter(Boolean).map(decodeURIComponent), query };
  } catch {
    return { steps: [path], query };
  }
}

/** The present address with some of its query changed. An empty or undefined value removes a parameter. */
export function linkWith(changes: QueryParams): string {
  const { steps, query } = currentAddress();
  const kept = Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)]));
  return withQuery(linkTo(...steps), { ...kept, ...changes });
}

export function useAddress(): Address {
  const [, setHash] = useState(location.hash);
  useLayoutEffect(() => {
    const follow = (): void => setHash(location.hash);
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return currentAddress();
}

/** State that is kept in the address, and so outlives a reload. It is "" when absent. A change returns to page 1. */
export function useParam(name: string, mode: HistoryMode = "push"): [string, (value: string) => void] {
  const value = useAddress().query.get(name) ?? "";
  return [value, (next) => navigate(linkWith({ [name]: next, after: undefined }), mode)];
}
