/** Looks up dotted paths in valid JSON text. `JSON.parse` is avoided, since it would round a long number in a key. */
import { JsonScanner } from "../../../../packages/wire/json.ts";
import { quoted } from "../../terminal/printable.ts";
import { indexOfName } from "../input/field-name.ts";
import { InputError } from "../input/row.ts";
import { OPEN_ARRAY, OPEN_OBJECT } from "./splitters.ts";

interface Members {
  /** For an array, the indexes. */
  names: string[];
  values: Buffer[];
}

export function valuesAt(json: Buffer, path: string, line: number): string[] | undefined {
  const value = find(json, path, line);
  if (!value) return undefined;
  return (value[0] === OPEN_ARRAY ? membersOf(value).values : [value]).flatMap((item) => {
    if (item[0] === OPEN_ARRAY || item[0] === OPEN_OBJECT) {
      const advice = "Name a part of it with a dotted path.";
      throw new InputError(line, `the field ${quoted(path)} is not a plain value. ${advice}`);
    }
    const text = item.toString();
    return text === "null" ? [] : [text.startsWith('"') ? (JSON.parse(text) as string) : text];
  });
}

/** A name may itself contain dots, so the longest name under which the rest of the path is found wins. */
function find(json: Buffer, path: string, line: number): Buffer | undefined {
  if (json.length === 4 && json.toString() === "null") return json;
  const { names, values } = membersOf(json);
  for (let end = path.length; end > 0; end = path.lastIndexOf(".", end - 1)) {
    const value = values[indexOfName(names, path.slice(0, end), line)];
    const found = value && end < path.length ? find(value, path.slice(end + 1), line) : value;
    if (found) return found;
  }
  return undefined;
}

function membersOf(json: Buffer): Members {
  const members: Members = { names: [], values: [] };
  const scanner = new JsonScanner("the row", json);
  const isObject = scanner.accept("{");
  if (isObject ? scanner.accept("}") : !scanner.accept("[") || scanner.accept("]")) return members;
  const next = (): Buffer => {
    scanner.peek();
    const start = scanner.at;
    scanner.skipValue();
    return json.subarray(start, scanner.at);
  };
  do {
    members.names.push(isObject ? (JSON.parse(next().toString()) as string) : String(members.names.length));
    scanner.accept(":");
    members.values.push(next());
  } while (scanner.accept(","));
  return members;
}
