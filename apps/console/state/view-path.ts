/** A view's path, such as #/tenants/acme/books, is in the URL's fragment, which is never sent to a server. */
import { useEffect, useState } from "preact/hooks";

export function linkTo(...steps: string[]): string {
  return `#/${steps.map(encodeURIComponent).join("/")}`;
}

export function useViewPath(): string[] {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = (): void => setHash(location.hash);
    follow();
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  try {
    return hash.split("/").slice(1).filter(Boolean).map(decodeURIComponent);
  } catch {
    return [hash];
  }
}
