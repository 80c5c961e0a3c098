import { WeftlogError } from "../../index.ts";

/** Refuses what a library did not write, or wrote in a format that this release does not know. */
export function checkFormat(book: string, found: unknown, known: number): void {
  if (typeof found === "number" && found >= 1 && found <= known) return;
  const reason =
    typeof found === "number" && found > known
      ? `has format ${found}, and this release of weftlog knows only ${known}: upgrade it`
      : "holds something that its library did not write: delete it, or use another name";
  throw new WeftlogError("invalid", `book ${JSON.stringify(book)} ${reason}`, { book });
}
