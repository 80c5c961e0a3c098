import { textOf } from "../../../packages/wire/bytes.ts";
import { invalid } from "../../../packages/wire/errors.ts";
import { checkJson, JsonScanner } from "../../../packages/wire/json.ts";
import { fieldIn, unknownField } from "../contract/validation.ts";

const QUOTE = 0x22;
const OPEN_ARRAY = 0x5b;
const OPEN_OBJECT = 0x7b;

/** Where the text starts: after a byte order mark, which Windows tools write. */
export function startOfText(body: Uint8Array): number {
  return body[0] === 0xef && body[1] === 0xbb && body[2] === 0xbf ? 3 : 0;
}

/** Walks a request's JSON. Unlike `JSON.parse` it refuses a field that comes twice, and can leave a value as text. */
export class JsonBody extends JsonScanner {
  constructor(body: Uint8Array) {
    super("body", body, startOfText(body));
  }

  get isEmpty(): boolean {
    return this.peek() < 0;
  }

  /** Yields each field's name, and the caller must then consume its value. `path` is "" for the whole body. */
  *fields(path: string): Generator<string, void> {
    this.open(OPEN_OBJECT, path, "must be a JSON object");
    if (this.accept("}")) return;
    const seen = new Set<string>();
    do {
      const name = this.nextString();
      if (seen.has(name)) throw invalid(fieldIn(path, name), "must not be given twice");
      seen.add(name);
      this.expect(":");
      yield name;
    } while (this.accept(","));
    this.expect("}");
  }

  /** Yields the index of each item of an array, and the caller must then consume the item. */
  *items(path: string): Generator<number, void> {
    this.open(OPEN_ARRAY, path, "must be an array");
    if (this.accept("]")) return;
    let index = 0;
    do yield index++;
    while (this.accept(","));
    this.expect("]");
  }

  string(path: string): string {
    if (this.peek() !== QUOTE) throw invalid(path, "must be a string");
    return this.nextString();
  }

  /** The next value's source text. */
  source(path: string): Uint8Array {
    this.peek();
    const start = this.at;
    this.field = path;
    this.skipValue();
    this.field = "body";
    return this.bytes.subarray(start, this.at);
  }

  /** Skips the next value, and throws if a field in it comes twice. It recurses, so check the depth first. */
  skipUnique(path: string): void {
    const first = this.peek();
    if (first === OPEN_OBJECT) for (const name of this.fields(path)) this.skipUnique(fieldIn(path, name));
    else if (first === OPEN_ARRAY) for (const index of this.items(path)) this.skipUnique(`${path}[${index}]`);
    else this.skipValue();
  }

  private open(bracket: number, path: string, reason: string): void {
    if (this.peek() !== bracket) throw invalid(path || "body", reason);
    this.at++;
  }

  private nextString(): string {
    this.peek();
    const start = this.at;
    this.skipString();
    const text = textOf(this.bytes, start + 1, this.at - 1);
    return text.includes("\\") ? (JSON.parse(`"${text}"`) as string) : text;
  }
}

/** Parses a call's body, an object that may have only the keys of `known`. An empty body counts as `{}`. */
export function parseFields(body: Uint8Array, known: object): Record<string, unknown> {
  const json = new JsonBody(body);
  if (json.isEmpty) return {};
  checkJson("body", body, startOfText(body));
  for (const name of json.fields("")) {
    if (!Object.hasOwn(known, name)) throw unknownField("", name);
    json.skipUnique(name);
  }
  return JSON.parse(textOf(body, startOfText(body))) as Record<string, unknown>;
}
