/** Gives each object in the OpenAPI description a name, which a client generator uses for its type. */
import type { TSchema } from "typebox";

const MAX_INT32 = 2 ** 31 - 1;

interface Schema {
  type?: string | string[];
  maximum?: number;
  properties?: Record<string, Schema>;
  items?: Schema;
}

export class NamedSchemas {
  /** For `components.schemas`. */
  readonly all: Record<string, object> = {};
  /** Keyed by the schema's JSON, so that a shape has one name wherever it appears. */
  private readonly names: Map<string, string> = new Map();

  /** The `known` schemas are named by their keys. Any other object is named after the place where it first appears. */
  constructor(known: Record<string, TSchema>) {
    for (const [name, schema] of Object.entries(known).toReversed()) {
      this.names.set(JSON.stringify(schema), pascalCase(name));
    }
  }

  /** Copies a schema, with a `$ref` in place of each object and a `format` (int32 or int64) on each integer. */
  refer(given: TSchema, place: string): object {
    const schema = given as Schema;
    const { properties, items, maximum = Infinity } = schema;
    const types = [schema.type].flat();
    if (types.includes("integer")) return { ...schema, format: maximum > MAX_INT32 ? "int64" : "int32" };
    if (items !== undefined) return { ...schema, items: this.refer(items, `${place}Item`) };
    if (properties === undefined || Object.keys(properties).length === 0) return schema;
    if (types.includes("null")) return { anyOf: [this.refer({ ...schema, type: "object" }, place), { type: "null" }] };
    const text = JSON.stringify(schema);
    const name = this.names.get(text) ?? pascalCase(place);
    this.names.set(text, name);
    const fields = Object.entries(properties).map(([field, inner]) => [field, this.refer(inner, `${name}.${field}`)]);
    this.all[name] = { ...schema, properties: Object.fromEntries(fields) };
    return { $ref: `#/components/schemas/${name}` };
  }
}

function pascalCase(name: string): string {
  return name.replaceAll(/(?:^|\W+)(\w)/g, (_, letter: string) => letter.toUpperCase());
}
