/** Makes extreme values from JSON schemas, as text, so that a new field or route is covered by its description alone. */

export interface Schema {
  type?: string | string[];
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  anyOf?: Schema[];
  required?: string[];
  items?: Schema;
  maxItems?: number;
  minimum?: number;
  maximum?: number;
  enum?: string[];
  format?: string;
}

/** Values for the fields, by name, that must name something that exists. */
export type Names = Record<string, string>;

export interface Extreme {
  /** Which field is extreme, and how. */
  name: string;
  /** `index` tells apart the items of an array. */
  text: (index: number) => string;
}

/** Just short of the limit on a name, and a length that base64 can have. */
const LABEL_BYTES = 252;
const METADATA_BYTES = 16_000;
const DEPTH = 120;

/** The least that the schema takes. */
export function plain(schema: Schema, field: string, names: Names): string {
  const type = typeOf(schema);
  if (type === "object") return objectOf(plainFields(schema, names));
  if (type === "array") return `[${plain(schema.items ?? {}, field, names)}]`;
  if (type === "boolean") return "false";
  if (type !== "string") return String(Math.max(schema.minimum ?? 1, 1));
  return JSON.stringify(
    schema.enum?.[0] ?? (schema.format === "date-time" ? "2100-01-01T00:00:00Z" : (names[field] ?? "x")),
  );
}

/** Values of about `bytes` at most, in each of which one field is as large or as deep as the schema lets it be. */
export function extremes(schema: Schema, field: string, names: Names, bytes: number): Extreme[] {
  if (schema.anyOf) return extremes(schema.anyOf[0]!, field, names, bytes);
  const one = (name: string, text: string): Extreme => ({ name, text: () => text });
  switch (typeOf(schema)) {
    case "object":
      if (typeof schema.additionalProperties === "object")
        return [{ name: "with many fields", text: () => manyFields(bytes) }];
      if (Object.keys(schema.properties ?? {}).length > 0) return ofEachField(schema, names, bytes);
      return anyJson(Math.min(bytes, METADATA_BYTES)).map(({ name, text }) => one(name, `{"a":${text(0)}}`));
    case "array": {
      const length = Math.max(Math.min(schema.maxItems ?? 64, Math.floor(bytes / 8)), 1);
      return extremes(schema.items ?? {}, field, names, Math.floor(bytes / length) - 24).map((item) => ({
        name: `×${length} ${item.name}`,
        text: (outer) => `[${Array.from({ length }, (_, index) => item.text(outer * length + index)).join()}]`,
      }));
    }
    case "string":
      if (schema.enum !== undefined) return schema.enum.slice(-1).map((value) => one(value, JSON.stringify(value)));
      if (schema.format !== undefined || field in names) return [one("given", plain(schema, field, names))];
      return [
        Math.max(Math.min(bytes, LABEL_BYTES), 1),
        ...(bytes > 4 * LABEL_BYTES ? [Math.min(bytes - (bytes % 4), 1_000_000)] : []),
      ].map((length) => ({ name: `of ${length} bytes`, text: (index) => `"${String(index).padEnd(length, "x")}"` }));
    case "boolean":
      return [one("true", "true")];
    case "integer":
    case "number":
      return [one("at its most", String(schema.maximum ?? Number.MAX_SAFE_INTEGER))];
    default:
      return anyJson(Math.min(bytes, 1_000_000));
  }
}

/** Objects of about `bytes` that the schema refuses, with a fault in every item. */
export function oversized(schema: Schema, names: Names, bytes: number): Extreme[] {
  const fields = plainFields(schema, names);
  const list = Object.keys(schema.properties ?? {}).find((field) => typeOf(schema.properties![field]!) === "array");
  // The second size is just short of what the socket refuses to parse.
  return [bytes, Math.min(bytes, 190_000)].map((size) => ({
    name: list === undefined ? `${size} bytes of unknown fields` : `${list} of ${size / 2} wrong items`,
    text: () =>
      list === undefined ? manyFields(size) : objectOf({ ...fields, [list]: `[${"0,".repeat(size / 2)}0]` }),
  }));
}

function ofEachField(schema: Schema, names: Names, bytes: number): Extreme[] {
  const fields = plainFields(schema, names);
  // A record needs its data in one of two fields, which its schema does not say.
  const usual = (field: string): object =>
    "dataBase64" in schema.properties! && !field.startsWith("data") ? { data: "0" } : {};
  return Object.entries(schema.properties!)
    .filter(([field]) => !(field in fields && field in names))
    .flatMap(([field, inner]) =>
      extremes(inner, field, names, bytes).map(({ name, text }) => ({
        name: `${field} ${name}`,
        text: (index: number) => objectOf({ ...fields, ...usual(field), [field]: text(index) }),
      })),
    );
}

function anyJson(bytes: number): Extreme[] {
  const depth = Math.max(Math.min(DEPTH, Math.floor(bytes / 2) - 2), 1);
  const repeated = (item: string): string => `[${`${item},`.repeat(Math.max(bytes / (item.length + 1) - 2, 0))}0]`;
  return [
    { name: "wide", text: () => repeated("{}") },
    { name: "deep", text: () => repeated("[".repeat(depth) + "]".repeat(depth)) },
  ];
}

function manyFields(bytes: number): string {
  return `{${Array.from({ length: Math.max(bytes / 12, 1) }, (_, index) => `"_${index.toString(36)}":""`).join()}}`;
}

function plainFields({ properties = {}, required = [] }: Schema, names: Names): Record<string, string> {
  const fields = Object.fromEntries(required.map((field) => [field, plain(properties[field]!, field, names)]));
  if ("records" in fields)
    fields.records = `[{"data":0${properties.records!.items!.required?.includes("book") ? `,"book":"${names.book}"` : ""}}]`;
  return fields;
}

function objectOf(fields: Record<string, string>): string {
  return `{${Object.entries(fields)
    .map(([name, text]) => `"${name}":${text}`)
    .join()}}`;
}

function typeOf({ type }: Schema): string | undefined {
  return [type].flat()[0];
}
