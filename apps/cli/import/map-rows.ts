import { JsonText, type NewRecord } from "../../../packages/sdk/index.ts";
import { MAX_DATA_BYTES, MAX_TAGS } from "../../../packages/wire/limits.ts";
import { checkName, type NameKind } from "../../../packages/wire/names.ts";
import { CommandFailure } from "../terminal/failure.ts";
import { counted, quoted } from "../terminal/printable.ts";
import { collectRun, InputError, type InputRow, type Rows, rowTooLong } from "./input/row.ts";

/** A row as it will be appended, checked against every limit so that the server has no cause to refuse it. */
export interface MappedRow {
  line: number;
  tenant: string;
  record: NewRecord & { data: JsonText };
  /** An upper bound on its encoded size. */
  bytes: number;
}

/** The options that say which fields of a row become its tenant, key and tags, and which rows to skip. */
export interface FieldMapping {
  tenant?: string | undefined;
  tenantFrom?: string | undefined;
  key?: string | undefined;
  tag?: string[] | undefined;
  skip?: number | undefined;
  allowMissing?: boolean | undefined;
}

export function mappedFields({ tenantFrom, key, tag = [] }: FieldMapping): string[] {
  return [tenantFrom, key, ...tag].filter((field) => field !== undefined);
}

export async function* mapRows(rows: Rows, mapping: FieldMapping): AsyncGenerator<MappedRow[]> {
  const { skip = 0 } = mapping;
  let seen = 0;
  for await (const run of rows) {
    if (seen === 0 && !mapping.allowMissing) checkFieldsOccur(run, mapping);
    const wanted = run.slice(Math.max(0, skip - seen));
    seen += run.length;
    for (let at = 0; at < wanted.length;) {
      yield* collectRun<MappedRow>((entries) => {
        for (let bytes = 0; at < wanted.length && bytes < MAX_DATA_BYTES; bytes += entries.at(-1)!.bytes) {
          entries.push(mapRow(wanted[at++]!, mapping));
        }
      });
    }
  }
  if (seen < skip) throw new CommandFailure(`--skip is ${skip}, but there are only ${counted(seen, "row")}.`);
}

/** Catches a misspelt field in JSON, which has no header to check it against. Records would lack their key or tag. */
function checkFieldsOccur(rows: readonly InputRow[], mapping: FieldMapping): void {
  const missing = mappedFields(mapping).find((field) => rows.every((row) => !hasField(row, field)));
  if (missing === undefined) return;
  const [line, data] = [rows[0]!.line, rows[0]!.text()];
  const advice = missing === mapping.tenantFrom ? "" : " If later rows have it, add --allow-missing.";
  const where = rows.length === 1 ? "the first row" : `any of the first ${counted(rows.length, "row")}`;
  throw new InputError(line, `the field ${quoted(missing)} is not in ${where}, such as ${quoted(data)}.${advice}`);
}

function hasField(row: InputRow, field: string): boolean {
  try {
    return row.valuesOf(field) !== undefined;
  } catch {
    // The field exists but its value is unusable. `mapRow` reports that when it reaches the row.
    return true;
  }
}

function mapRow(row: InputRow, mapping: FieldMapping): MappedRow {
  const { line } = row;
  const data = row.text();
  const dataBytes = Buffer.byteLength(data);
  if (dataBytes > MAX_DATA_BYTES) throw rowTooLong(line);
  const key = mapping.key === undefined ? undefined : oneValue(row, mapping.key, "label", "key");
  const tags = tagsOf(row, mapping.tag ?? []);
  const labelBytes = tags.reduce((sum, tag) => sum + 3 * tag.length + 2, 3 * (key?.length ?? 0));
  const tenant = mapping.tenant ?? tenantOf(row, mapping.tenantFrom!);
  return { line, tenant, record: { data: new JsonText(data), key, tags }, bytes: dataBytes + labelBytes + 16 };
}

function tenantOf(row: InputRow, field: string): string {
  const tenant = oneValue(row, field, "name", "tenant");
  if (tenant !== undefined) return tenant;
  throw new InputError(row.line, `the row has no tenant: ${quoted(field)} is empty or missing.`);
}

function oneValue(row: InputRow, field: string, kind: NameKind, role: string): string | undefined {
  const values = filledValues(row, field);
  if (values.length > 1)
    throw new InputError(row.line, `${quoted(field)} holds several values, and a row has one ${role}.`);
  return values[0] === undefined ? undefined : checked(row, kind, role, values[0]);
}

function tagsOf(row: InputRow, fields: readonly string[]): string[] {
  const tags = new Set<string>();
  for (const field of fields) {
    for (const value of filledValues(row, field)) tags.add(checked(row, "label", "tag", `${field}:${value}`));
  }
  if (tags.size > MAX_TAGS) throw new InputError(row.line, `the row has ${tags.size} tags; the limit is ${MAX_TAGS}.`);
  return [...tags];
}

/** A field's values, trimmed, so that stray spaces do not make another tenant or key. The record's data keeps them. */
function filledValues(row: InputRow, field: string): string[] {
  return (row.valuesOf(field) ?? []).map((value) => value.trim()).filter((value) => value !== "");
}

function checked(row: InputRow, kind: NameKind, role: string, name: string): string {
  try {
    checkName(kind, role, name);
    return name;
  } catch (error) {
    throw new InputError(row.line, `the ${(error as Error).message}: ${quoted(name)}.`);
  }
}
