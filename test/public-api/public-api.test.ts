import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../testbed/checkout.ts";
import { ENTRIES } from "../support/entries.ts";

const COMMENTS = /^\s*(\/\*\*.*?\*\/|\/\/\/[^\n]*)\n/gms;
const HIDDEN_MEMBERS = /^ +(private|protected|#private)\b[^\n]*\n/gm;
const NAMES = /(?<!["\w])\w+(?![\w"]|\??:)/g;
const CONSTRUCTOR = /^ {4}constructor\(.*?\);\n/ms;

const modules = new Map();

/** What a declaration file declares, what it takes from the package's other files, and what it exports. */
function moduleAt(path) {
  if (modules.has(path)) return modules.get(path);
  const text = readFileSync(path, "utf8").replaceAll(COMMENTS, "").replaceAll(HIDDEN_MEMBERS, "");
  const module = { declared: new Map(), taken: new Map(), exported: [] };
  for (const statement of text.trim().split(/\n(?=\w)/)) {
    expect(statement, path).not.toMatch(/^export \*/);
    const [, names, from] = /^(?:import|export)(?: type)? \{(.*)\} from "(\..*)\.[jt]s";/s.exec(statement) ?? [];
    const [, declared] = /^(?:\w+ )*?(?:class|interface|type|function|const) (\w+)/.exec(statement) ?? [];
    const taken = [...(names ?? "").matchAll(/(?:type )?(\w+)(?: as (\w+))?/g)];
    for (const [, name, alias = name] of taken) module.taken.set(alias, [join(dirname(path), `${from}.d.ts`), name]);
    if (declared) module.declared.set(declared, [...(module.declared.get(declared) ?? []), statement]);
    if (statement.startsWith("export"))
      module.exported.push(...(declared ? [declared] : taken.map((m) => m[2] ?? m[1])));
  }
  modules.set(path, module);
  return module;
}

/** The entry's exports, and the declarations of all that a user can reach from them. */
function apiOf(entry) {
  const values = Object.keys(createRequire(import.meta.url)(entry.name));
  const declarations = new Map<string, string>();
  function visit(path, name) {
    const { declared, taken } = moduleAt(path);
    if (taken.has(name)) return visit(...taken.get(name));
    if (!declared.has(name) || declarations.has(`${name} ${path}`)) return;
    // A class that is exported only as a type cannot be made by a user.
    const whole = declared.get(name).join("\n");
    const text = values.includes(name) ? whole : whole.replace(CONSTRUCTOR, "");
    declarations.set(`${name} ${path}`, text);
    for (const word of new Set(text.match(NAMES))) if (declared.has(word) || taken.has(word)) visit(path, word);
  }
  const exported = [...new Set<string>(moduleAt(join(ROOT, entry.types)).exported)];
  for (const name of exported) visit(join(ROOT, entry.types), name);
  return { values, types: exported.filter((name) => !values.includes(name)), declarations };
}

test.each(ENTRIES)("the public API of $name changes only on purpose", async (entry) => {
  const { values, types, declarations } = apiOf(entry);
  const shownElsewhere = entry === ENTRIES[0] ? new Map() : apiOf(ENTRIES[0]).declarations;
  const own = [...declarations.keys()].filter((key) => !shownElsewhere.has(key)).toSorted();
  const lines = [
    ...values.toSorted().map((name) => `value ${name}`),
    ...types.toSorted().map((name) => `type ${name}`),
    "",
    ...own.map((key) => declarations.get(key)),
  ];
  await expect(`${lines.join("\n")}\n`).toMatchFileSnapshot(`${entry.name.split("/").at(-1)}.txt`);
});
