import { Readable } from "node:stream";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { CommandFailure } from "../terminal/failure.ts";
import { mapRows } from "./map-rows.ts";
import { readRows } from "./read-rows.ts";
import { digestOf, parseResumeMark } from "./resume-mark.ts";
import { RoundReader } from "./rounds.ts";

const SEEDED = { seed: 20_240_611, numRuns: 300 };
const MIB = 1024 * 1024;

function* chunksOf(bytes, sizes) {
  for (let at = 0, turn = 0; at < bytes.length; turn++) yield bytes.subarray(at, (at += sizes[turn % sizes.length]));
}

async function read(input, options = {}, sizes = [65_536]) {
  const result = { texts: [], lines: [], values: [], notes: [], fault: undefined };
  const { fields = [] } = options;
  const source = Readable.from(chunksOf(Buffer.from(input), sizes));
  try {
    for await (const run of readRows(source, { name: "stdin", ...options, fields }, (text) =>
      result.notes.push(text),
    )) {
      for (const row of run) {
        result.values.push(fields.map((field) => row.valuesOf(field)));
        result.texts.push(row.text());
        result.lines.push(row.line);
      }
    }
  } catch (error) {
    if (!(error instanceof CommandFailure)) throw error;
    result.fault = error.message;
  }
  return { ...result, rows: result.texts.map((text) => JSON.parse(text)) };
}

function encode(text, encoding) {
  if (encoding === "utf-16be") return Buffer.from(text, "utf-16le").swap16();
  return Buffer.from(text, encoding);
}

/** Each character stands for the byte of its number. */
const bytesOf = (text) => Buffer.from(text, "latin1");

/** More rows than a table's layout is judged from. */
const PLAIN = "x\n".repeat(150);
const TABLE = "id,name,cost\n1,Zoë,2.50\n2,Bob €,007\n";
const ROWS = [
  { id: "1", name: "Zoë", cost: "2.50" },
  { id: "2", name: "Bob €", cost: "007" },
];
const sizes = fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1, maxLength: 6 });

describe("tables", () => {
  test.each([
    ["UTF-8 with a mark", `\ufeff${TABLE}`],
    ...["utf-16le", "utf-16be"].map((encoding) => [`${encoding} with a mark`, encode(`\ufeff${TABLE}`, encoding)]),
    ["CRLF", TABLE.replaceAll("\n", "\r\n")],
    ["CR", TABLE.replaceAll("\n", "\r")],
    ["no last line end", TABLE.trimEnd()],
    ["semicolons", TABLE.replaceAll(",", ";")],
    ["tabs", TABLE.replaceAll(",", "\t")],
    ["a space after each comma", TABLE.replaceAll(",", ", ")],
    ["a sep line", `sep=:\r\n${TABLE.replaceAll(",", ":")}`],
    ["empty rows", `\n\n${TABLE.replaceAll("\n", "\n,,\n  \n")}\x1a`],
    ["trailing delimiters", TABLE.replaceAll("\n", ",,\n")],
    ["a title", `Costs\n${TABLE}`],
    ["padded titles", `Costs,,\nMade by hand,,\n,,\n${TABLE}`],
    ["a title with a comma", `Costs, by name\n${TABLE}`],
    ["a title with a comma above semicolons", `Costs, by name\n\n${TABLE.replaceAll(",", ";")}`],
    ["comments above the header", `# one, two, three, four\n# five\n${TABLE}`],
  ])("reads %s", async (_name, input) => {
    expect(await read(input)).toMatchObject({ rows: ROWS, fault: undefined });
    expect(await read(input, {}, [1])).toMatchObject({ rows: ROWS, fault: undefined });
  });

  test.each([
    ["decimal commas", "name;cost\na;1,5\nb;2,5\n", {}, '{"name":"a","cost":"1,5"}'],
    ["one column", "name\na;b\nc\nd\n", {}, '{"name":"a;b"}'],
    ["years as names", "land,1990,1991\nx,1,2\n", {}, '{"land":"x","1990":"1","1991":"2"}'],
    ["repeated and empty names", "a,a,,a_2\nw,x,y,z\n", {}, '{"a":"w","a_3":"x","column_3":"y","a_2":"z"}'],
    ["an unnamed first column", ",a\n0,x\n1,y\n", {}, '{"column_1":"0","a":"x"}'],
    ["unnamed last columns", "a,b,,\nw,x,y,z\ns,t,u,v\n", {}, '{"a":"w","b":"x","column_3":"y","column_4":"z"}'],
    ["__proto__", "__proto__,constructor\nx,y\n", {}, '{"__proto__":"x","constructor":"y"}'],
    ["quotes in plain text", 'a,b\n5" pipe,"Jaws" (1975)\n', {}, '{"a":"5\\" pipe","b":"\\"Jaws\\" (1975)"}'],
    ["a NUL in a cell", "a\nx\0\n", {}, '{"a":"x\\u0000"}'],
    ["a NUL in a name, with --encoding", "a\0\nx\n", { encoding: "utf-8" }, '{"a\\u0000":"x"}'],
    ["--no-quotes", 'a\tb\n"x\ty\n', { quotes: false }, '{"a":"\\"x","b":"y"}'],
    ["--columns", "1,2\n3,4\n", { columns: ["a", "b"] }, '{"a":"1","b":"2"}'],
    ["--header-line", '"open\r\nx,y\r\na,b\r\n1,2\r\n', { headerLine: 3 }, '{"a":"1","b":"2"}'],
    ["--delimiter", "a;b,c\nx;y,z\n", { delimiter: ";" }, '{"a":"x","b,c":"y,z"}'],
    ["a long row with --allow-ragged", "a,b\nx,y,z\n", { allowRagged: true }, '{"a":"x","b":"y","column_3":"z"}'],
    ["a short row with --allow-ragged", "a,b\nx\n", { allowRagged: true }, '{"a":"x","b":""}'],
    ["a mark over --encoding", encode("\ufeffa\né\n", "utf-16be"), { encoding: "utf-16" }, '{"a":"é"}'],
  ])("takes %s", async (_name, input, options, first) => {
    const { texts, fault } = await read(input, options);
    expect([texts[0], fault]).toEqual([first, undefined]);
  });

  test.each([
    ["a long row", 'a,b\r\n"x\r\ny",z\r\np,q,r\r\n', 1, /^line 4: the row has 3 cells.*--allow-ragged/],
    ["a short row", "a,b\nx,y\nz\n", 1, /^line 3: the row has 1 cell,/],
    ["a header that is too short", "a,b\nw,x,y,z\ns,t,u,v\n", 0, /^line 2: the row has 4 cells/],
    ["an unclosed quote", 'a,b\nx,y\np,"q\nr,s\n', 1, /^line 3: a quote is never closed/],
    ["a quote closed by a later row's", 'a,b\nx,y\np,"q\nr,"s"\n', 1, /^line 3: a quote is not closed.*line 4/],
    ["text after quotes that hold a delimiter", 'a,b\nx,y\n"p,q" r,s\n', 1, /^line 3: .*text follows its end\./],
    ["an endless quote", `a,b\nx,y\np,"q${"\nr,s".repeat(MIB)}`, 1, /^line 3: the row is over/],
    ["a row of endless empty cells", `a,b\nx,y\n${",".repeat(2 * MIB)}`, 1, /^line 3: the row is over/],
    ["two likely delimiters", "a;b,c\nx;y,z\n", 0, /^line 1: .*--delimiter/],
    ["a missing header", "1,Ann,2.5\n2,Bob,3\n", 0, /^line 1: .*--header-line.*--columns/],
    ["damaged UTF-8", bytesOf(`\xef\xbb\xbfa\n${PLAIN}\xc3\xa9\nb\n\xe9\n`), 152, /^line 154: .*--encoding/],
    ["UTF-16 cut short", encode(`\ufeffa\n${PLAIN}cd`, "utf-16le").subarray(0, -1), 150, /^line 152: .*middle of a/],
    ["half a surrogate pair", encode(`\ufeffa\n${PLAIN}\ud800\n`, "utf-16le"), 150, /^line 152: .*not utf-16le/],
    ["UTF-32", bytesOf("\xff\xfe\0\0a\0\0\0\n\0\0\0"), 0, /UTF-32 must be converted/],
    ["a workbook", Buffer.from("PK\x03\x04 and so on"), 0, /save the sheet as CSV/],
  ])("stops at %s, after the rows before it", async (_name, input, count, message) => {
    const { rows, fault } = await read(input);
    expect(fault).toMatch(message);
    expect(rows).toHaveLength(count);
  });

  test("hands on a row as soon as its line ends, while the pipe stays open", async () => {
    async function* pipe() {
      yield Buffer.from(`a\n${PLAIN}last\n`);
      await new Promise(() => {});
    }
    const { value: run } = await readRows(pipe(), { name: "stdin", fields: [] }, () => {}).next();
    expect(run.at(-1).text()).toBe('{"a":"last"}');
  });

  test("says what it left out, and what it kept though it looks odd", async () => {
    const { rows, notes } = await read("Costs\nname,cost\n,$\nx,1\nname,cost\ny,2\nTotal,\n", { fields: ["name"] });
    expect(rows).toHaveLength(5);
    expect(notes.join("\n")).toMatch(/header is on line 2.*\nLine 3.*units.*\nLine 5 repeats.*\nLine 7.*total/);
  });

  test("finds a field in another case, but neither guesses between two nor takes data for a header", async () => {
    expect((await read(TABLE, { fields: [" NAME"] })).values[0]).toEqual([["Zoë"]]);
    expect((await read("Ab,aB\nx,y\n", { fields: ["ab"] })).fault).toMatch(/could be any of "Ab", "aB"/);
    expect((await read(TABLE, { fields: ["Zoë"] })).fault).toMatch(/^line 1: no column .*"id", "name", "cost"/);
  });

  test("any table, in any encoding and chunking, gives back its cells and lines", async () => {
    const cell = fc.string({ unit: fc.constantFrom(...Array.from('ab ,;\t"\n\ré€😀')), maxLength: 6 });
    const table = fc.array(fc.tuple(cell, cell), { maxLength: 8 });
    const form = fc.record({
      delimiter: fc.constantFrom(",", ";", "\t"),
      end: fc.constantFrom("\n", "\r\n", "\r"),
      encoding: fc.constantFrom("utf-8", "utf-16le", "utf-16be"),
    });
    const property = fc.asyncProperty(table, form, sizes, async (cells, { delimiter, end, encoding }, chunking) => {
      const write = (text) =>
        /["\r\n]/.test(text) || text.includes(delimiter) ? `"${text.replaceAll('"', '""')}"` : text;
      const lines = [["first", "second", "third"], ...cells.map((row) => ["x", ...row])].map(
        (row) => row.map(write).join(delimiter) + end,
      );
      const result = await read(encode(lines.join(""), encoding), { delimiter, encoding }, chunking);
      expect(result.fault).toBeUndefined();
      expect(result.rows).toEqual(cells.map(([second, third]) => ({ first: "x", second, third })));
      expect(result.lines).toEqual(
        cells.map(
          (_, row) =>
            lines
              .slice(0, row + 1)
              .join("")
              .split(/\r\n|\r|\n/).length,
        ),
      );
    });
    await fc.assert(property, SEEDED);
  });
});

describe("encodings", () => {
  test.each([
    ["Москва", "windows-1251", bytesOf("a\n\xcc\xee\xf1\xea\xe2\xe0\n")],
    ["AMANHÃ… não", "windows-1252", bytesOf("a\nAMANH\xc3\x85 n\xe3o\n")],
    ["“5 €”", "windows-1252", bytesOf("a\n\x935 \x80\x94\n")],
    ["café", "windows-1252", bytesOf("a\ncaf\xe9")],
    ["東京", "shift_jis", bytesOf("a\n\x93\x8c\x8b\x9e\n")],
    ["Zoe", "utf-16le", encode("a\nZoe\n", "utf-16le")],
    ["Zoe", "utf-16be", encode("a\nZoe\n", "utf-16be")],
  ])("%j in %s stops and names --encoding, and is read with it", async (a, encoding, input) => {
    expect(await read(input)).toMatchObject({ rows: [], fault: expect.stringContaining("--encoding") });
    expect(await read(input, { encoding }, [1])).toMatchObject({ rows: [{ a }], fault: undefined });
  });

  test.each(["utf-32le", "iso-2022-kr", ""])("refuses --encoding %j", async (encoding) => {
    expect((await read(TABLE, { encoding })).fault).toMatch(/^--encoding cannot be/);
  });

  test.each([7, 65_536])("names a late bad byte's line, after the rows before it, in chunks of %i", async (size) => {
    const input = bytesOf(`a\n${PLAIN}caf\xe9\ny\n`);
    const { rows, fault } = await read(input, {}, [size]);
    expect(fault).toMatch(/^line 152: the text is not utf-8\. Name .*--encoding/);
    expect(rows).toHaveLength(150);
    expect((await read(input, { encoding: "windows-1252" })).rows).toEqual([...rows, { a: "café" }, { a: "y" }]);
  });

  test("holds back AMANHÃ…, which is valid UTF-8 too, near a bad byte, and names its line if it has gone", async () => {
    const input = bytesOf(`a\n${PLAIN}AMANH\xc3\x85\n${PLAIN}n\xe3o\n`);
    const near = await read(input);
    expect(near.rows).toHaveLength(150);
    expect(near.fault).toMatch(/^line 303: the text is not utf-8\. Name .*--encoding/);
    expect((await read(input, {}, [100])).fault).toMatch(/^line 303: .*garbled from line 152 on.*--encoding/);
    expect((await read(input, { encoding: "windows-1252" })).rows[150]).toEqual({ a: "AMANHÃ…" });
  });

  test("takes no title for a row when a bad byte hides the header", async () => {
    const { rows, fault } = await read(bytesOf("Costs\nBy hand\n\xc4,b\nx,1\n"));
    expect([rows, fault]).toEqual([[], expect.stringMatching(/^line 3: .*--encoding/)]);
  });
});

describe("gzip", () => {
  const lines = ROWS.map((row) => `${JSON.stringify(row)}\n`);

  test.each([
    ["events.json.gz", gzipSync(JSON.stringify(ROWS)), ROWS],
    ["events.csv.gz", gzipSync(encode(`\ufeff${TABLE}`, "utf-16le")), ROWS],
    ["events.JSONL.GZ", gzipSync("[1,2]\n"), [[1, 2]]],
    ["stdin", Buffer.concat(lines.map((line) => gzipSync(line))), ROWS],
  ])("reads %s", async (name, input, rows) => {
    expect(await read(input, { name })).toMatchObject({ rows, fault: undefined });
    expect(await read(input, { name }, [1])).toMatchObject({ rows, fault: undefined });
  });

  test("stops at a file that is cut short or damaged, and hands on no part of a row", async () => {
    const numbers = Array.from({ length: 3000 }, (_, n) => 1e9 + n);
    const whole = gzipSync(numbers.join("\n"));
    const cut = await read(whole.subarray(0, whole.length / 2), { format: "jsonl" }, [500]);
    expect(cut.fault).toMatch(/gzip data ends too early/);
    expect(cut.rows.length).toBeGreaterThan(0);
    expect(cut.rows).toEqual(numbers.slice(0, cut.rows.length));
    whole[whole.length - 8] ^= 1;
    expect((await read(whole, { format: "jsonl" })).fault).toMatch(/gzip data is damaged \(incorrect data check\)/);
  });

  test.each(["bomb.csv.gz", "bomb.json.gz"])("refuses the endless row of %s after a few MiB", async (name) => {
    const mebibyte = gzipSync("1".repeat(MIB));
    let taken = 0;
    async function* bomb() {
      for (; taken < 1000; taken++) yield mebibyte;
    }
    await expect(readRows(bomb(), { name, fields: [] }, () => {}).next()).rejects.toThrow(/^line 1: the row is over/);
    expect(taken).toBeLessThan(100);
  });
});

describe("JSON", () => {
  test.each([
    ["an array", '[\n {"a": 9007199254740993},\n 1e400,"],"\n]', {}, ['{"a": 9007199254740993}', "1e400", '"],"']],
    ["lines", '\ufeff{"a":1.0}\r\n\r\n{"a":1.0} \n', {}, ['{"a":1.0}', '{"a":1.0}']],
    ["lines of arrays", "[1,2]\n[3]\n", {}, ["[1,2]", "[3]"]],
    ["one line of an array", "[1,2]\n", { name: "a.jsonl" }, ["[1,2]"]],
    ["lines of numbers", "1\n2", { format: "jsonl" }, ["1", "2"]],
    ["lines in a .json file", '{"a":1}\n{"a":2}', { name: "a.json" }, ['{"a":1}', '{"a":2}']],
    ["indented values", '{\n"a":1\n}\n{\n"a":2\n}', {}, ['{\n"a":1\n}', '{\n"a":2\n}']],
    ["an empty array", "[ ]", {}, []],
  ])("keeps the source text of %s", async (_name, input, options, texts) => {
    expect(await read(input, options, [3])).toMatchObject({ texts, fault: undefined });
  });

  test.each([
    ["a broken line", '{"a":1}\n{"a":\n{"a":3}\n', 1, /^line 2: the row is not valid JSON/],
    ["a broken element", '[{"a":1},\n{"a":\n NaN}]', 1, /^line 3: .*"NaN}"/],
    ["a missing comma", "[1,\n2\n3]", 2, /^line 3: the array has a comma missing/],
    ["an array cut short", "[1,\n23", 1, /^line 2: the file ends before its array/],
    ["text after the array", "[1,\n2]\nx", 2, /^line 3: more follows/],
    ["deep nesting", `{}\n${"[".repeat(200)}${"]".repeat(200)}`, 1, /^line 2: .*128 levels/],
    ["an over-long row", `{}\n"${"x".repeat(MIB)}"`, 1, /^line 2: the row is over/],
  ])("stops at %s, after the rows before it", async (_name, input, count, message) => {
    const { rows, fault } = await read(input);
    expect(fault).toMatch(message);
    expect(rows).toHaveLength(count);
  });

  test("follows dotted paths through the source text", async () => {
    const row = '{"User":{"id":9007199254740993,"a.b":"\\u00e9"},"list":["x",null,true],"none":null}';
    const fields = ["user.ID", "user.a.b", "list", "list.2", "none.x", "absent", "list.0.x", "__proto__"];
    const expected = [["9007199254740993"], ["é"], ["x", "true"], ["true"], [], undefined, undefined, undefined];
    expect((await read(row, { fields })).values).toEqual([expected]);
    expect((await read(row, { fields: ["user"] })).fault).toMatch(/not a plain value/);
  });

  test("any values, in any layout and chunking, come back as they were written", async () => {
    const values = fc.array(fc.jsonValue({ stringUnit: "binary", maxDepth: 3 }), { maxLength: 6 });
    const property = fc.asyncProperty(values, fc.nat(2), sizes, async (items, indent, chunking) => {
      const texts = items.map((item) => JSON.stringify(item, null, indent));
      const lines = items.map((item) => JSON.stringify(item));
      expect(await read(`[${texts.join(" ,\n")}]`, {}, chunking)).toMatchObject({ texts, fault: undefined });
      expect(await read(lines.join("\r\n"), { format: "jsonl" }, chunking)).toMatchObject({
        texts: lines,
        fault: undefined,
      });
    });
    await fc.assert(property, SEEDED);
  });
});

test("any text at all gives the same rows and the same fault in any chunking", async () => {
  const text = fc.string({
    unit: fc.constantFrom(...Array.from('ab1 ,,;""\n\n\r[]{}:\\é')),
    maxLength: 40,
    size: "max",
  });
  const format = fc.constantFrom(undefined, "csv", "json", "jsonl");
  const property = fc.asyncProperty(text, format, fc.boolean(), sizes, async (input, format, allowRagged, chunking) => {
    const whole = await read(input, { format, allowRagged });
    expect(await read(input, { format, allowRagged }, chunking)).toEqual(whole);
  });
  await fc.assert(property, { ...SEEDED, numRuns: 2000 });
});

const TAGGED = ["a", "b"].map((t) => `${JSON.stringify({ t, tags: Array.from({ length: 30 }, (_, n) => n) })}\n`);

test.each([
  [
    "a Windows-1252 table",
    "2-03c3f46b-1",
    'Costs\r\nt;note\r\na;x\r\n;\r\n\r\na;"\x80\r\n5"""\r\nb;"Jaws" \xe9\r\n',
    { skip: 1 },
  ],
  ["54,000 tags of two tenants", "1800-3eae8b64-1", TAGGED.join("").repeat(900), { tag: ["tags"] }],
])("the resume mark that 0.1.0 made for %s fits the same rows", async (_name, printed, input, mapping) => {
  const mark = parseResumeMark(printed);
  const rows = readRows(
    Readable.from([bytesOf(input)]),
    { name: "stdin", fields: ["t"], encoding: "windows-1252" },
    () => {},
  );
  const round = await new RoundReader(mapRows(rows, { tenantFrom: "t", ...mapping })).next(mark.rows);
  expect(digestOf(round)).toBe(mark.digest);
});
