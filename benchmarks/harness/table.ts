import type { Row } from "./scenario.ts";

/** A Markdown table with aligned columns, fit for a terminal and for the docs. */
export function formatTable(rows: Row[]): string {
  const columns = [...new Set(rows.flatMap((row) => Object.keys(row)))].map((name) => {
    const cells = rows.map((row) => formatCell(row[name] ?? ""));
    const width = Math.max(name.length, ...cells.map((cell) => cell.length));
    const numeric = rows.some((row) => typeof row[name] === "number");
    return [name, "-".repeat(width), ...cells].map((cell) => (numeric ? cell.padStart(width) : cell.padEnd(width)));
  });
  const line = (_: unknown, index: number): string => `| ${columns.map((column) => column[index]).join(" | ")} |`;
  return Array.from({ length: rows.length + 2 }, line).join("\n");
}

export function formatCell(value: string | number): string {
  if (typeof value === "string") return value;
  return value.toLocaleString("en-US", { maximumFractionDigits: value < 100 ? 2 : 0 });
}
