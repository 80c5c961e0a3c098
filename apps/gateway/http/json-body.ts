import { textOf } from "../../../packages/wire/bytes.ts";
import { invalid } from "../../../packages/wire/errors.ts";
import { checkJson, JsonScanner } from "../../../packages/wire/json.ts";
import { fieldIn, unknownField } from "../contract/schemas.ts";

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

  /** Gives each field's name at the start of its value, which the caller must step over. `path` is "" for the whole body. */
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

  /** The same for an array's items, by their index. */
  *items(path: string): Generator<number, void> {
    this.open(OPEN_ARRAY, path, "must be an array");
    if (this.accept("]")) return;
    let index = 0;
    do yield index++;
    while (this.accept(","));
    this.expect("]");
  }

  eachField(path: string, each: (name: string) => void): void {
    for (const name of this.fields(path)) each(name);
  }

  eachItem(path: string, each: (index: number) => void): void {
    for (const index of this.items(path)) each(index);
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

  /** Steps over the next value, whose depth must have been checked, to see that no field in it comes twice. */
  skipUnique(path: string): void {
    if (this.peek() === OPEN_OBJECT) this.eachField(path, (name) => this.skipUnique(fieldIn(path, name)));
    else if (this.peek() === OPEN_ARRAY) this.eachItem(path, (index) => this.skipUnique(`${path}[${index}]`));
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

/** The fields of a call's body, whose names must be among those of `known`. An empty body has none. */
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
