import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { JsonText } from "../../packages/sdk/index.ts";
import { until } from "../../testbed/until.ts";
import { cellsOf, focusedText, follow, hurry, press, shown, tenantWith, untilColumn, visit } from "./pages.ts";

/** The numbers from one to the other, as texts. */
function range(from, to) {
  return Array.from({ length: Math.abs(to - from) + 1 }, (_, step) => `${from + Math.sign(to - from) * step}`);
}

async function filter(page, fields) {
  for (const [label, value] of Object.entries(fields)) await page.getByLabel(label).fill(value);
  await press(page, "Filter");
}

/** Hurries the page's timers until a column has these texts. */
function hurryUntil(page, column, texts) {
  return until(
    `${column} to be ${texts}`,
    async () => {
      await hurry(page);
      return `${await cellsOf(page, "Records", column)}` === `${texts}`;
    },
    undefined,
    50,
  );
}

export function records() {
  test("the tail follows, filters, pauses and is bounded, and shows data as it was written", async () => {
    const book = (await tenantWith("tail", ["b"])).book("b");
    const page = await visit(["tenants", "tail", "books", "b"]);
    await shown(page, "No records yet");
    const exact = '{"2":9007199254740993,"1":1e400,"s":"]}\\""}';
    await book.append([{ data: new JsonText(exact), tags: ["a b+c"] }, { data: new Uint8Array([0, 15, 255]) }]);
    await untilColumn(page, "Records", "Data", ["bytes, 3 B00 0f ff", exact]);

    await press(page, "Pause");
    await shown(page, "paused");
    const { last } = await book.append(Array.from({ length: 150 }, (_, data) => ({ data })));
    await hurry(page);
    await page.getByLabel("Tag").fill("a b+c");
    expect(await cellsOf(page, "Records", "Seq")).toHaveLength(2);
    await press(page, "Resume");
    await untilColumn(page, "Records", "Seq", range(last, last - 99));
    expect(await focusedText(page)).toBe("Pause");

    await press(page, "Filter");
    await untilColumn(page, "Records", "Data", [exact]);
    await book.append([{ data: "other" }, { data: "€".repeat(300_000), tags: ["a b+c"] }]);
    await untilColumn(page, "Records", "Data", [`"${"€".repeat(341)}only the start of 879 KiB`, exact]);
    await book.delete();
    await hurry(page);
    await shown(page, "Not found:");
  });

  test("records leave the tail when they are erased, their book or tag is trimmed, or their tenant is made again", async () => {
    const tenant = await tenantWith("shrinking", ["b"]);
    const book = tenant.book("b");
    const { first, last } = await book.append([{ data: 1 }, { data: 2, tags: ["t"] }, { data: 3 }]);
    const page = await visit(["tenants", "shrinking", "books", "b"]);
    await untilColumn(page, "Records", "Data", ["3", "2", "1"]);
    await book.trim({ through: first });
    await hurryUntil(page, "Data", ["3", "2"]);
    await book.trim({ through: last, tag: "t" });
    await page.clock.fastForward(5000);
    await book.append({ data: 4 });
    await hurryUntil(page, "Data", ["4", "3"]);
    await book.erase({ seqs: [last] });
    await page.clock.fastForward(5000);
    await book.append({ data: 4 });
    await hurryUntil(page, "Data", ["4", "4"]);
    await press(page, "Pause");
    await tenant.delete();
    await (await tenantWith("shrinking", ["b"])).book("b").append({ data: 5 });
    await hurryUntil(page, "Data", ["5"]);
  });

  test("a tail of large records, or under a read quota, fills or says that there are more", async () => {
    const tenant = await tenantWith("large", ["b", "slow"]);
    const large = Array.from({ length: 7 }, () => ({ data: "x".repeat(1_000_000) }));
    const { first } = await tenant.book("b").append(large);
    const page = await visit(["tenants", "large", "books", "b"]);
    await untilColumn(page, "Records", "Seq", range(first + 6, first));

    const { last } = await tenant.book("slow").append(Array.from({ length: 60 }, () => ({ data: "x".repeat(2000) })));
    await tenant.update({ quota: { readBytesPerSecond: 100 } });
    await follow(page, "Books");
    await follow(page, "slow");
    await shown(page, "1 record. There are more, which are older.");
    await press(page, "Older");
    await shown(page, "waiting for the tenant's read quota");
    await tenant.update({ quota: null });
    await hurryUntil(page, "Seq", range(last - 1, last - 59));
  });

  test("Hebrew and U+202E leave digits in their stored order, and what has no glyph is marked", async () => {
    const book = (await tenantWith("bidi", ["b"])).book("b");
    await book.append({ data: ["שלום", 1, 2, "עולם", "\u2069\u202e345"], key: "\u202e678", tags: ["א 9 ב 0"] });
    const page = await visit(["tenants", "bidi", "books", "b"]);
    await shown(page, "1 record.");
    const texts = await page.locator("tbody .stored").all();
    expect(await Promise.all(texts.map((text) => text.evaluate(digitsFromTheLeft)))).toEqual(["678", "90", "12345"]);
    expect(await page.locator('[data-code="U+202E"]').count()).toBe(2);
  });
}

/** Runs in the browser. */
function digitsFromTheLeft(element) {
  const digits = [];
  for (const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT); texts.nextNode();) {
    for (const { 0: digit, index } of texts.currentNode.data.matchAll(/\d/g)) {
      const place = new Range();
      place.setStart(texts.currentNode, index);
      place.setEnd(texts.currentNode, index + 1);
      digits.push([place.getBoundingClientRect().x, digit]);
    }
  }
  return digits
    .sort((a, b) => a[0] - b[0])
    .map(([, digit]) => digit)
    .join("");
}

export function browsing() {
  test("a book is browsed by seq, time, tag and key, both ways, and the address keeps the place", async () => {
    const book = (await tenantWith("browse", ["b"])).book("b");
    const numbered = (from, to) =>
      range(from, to)
        .map(Number)
        .map((data) => ({ data, key: `k${data % 50}`, tags: data % 100 === 7 ? ["rare "] : [] }));
    const early = await book.append(numbered(1, 120));
    await until("the next millisecond", () => Date.now() > new Date(early.time).getTime());
    const late = await book.append(numbered(121, 230));
    const page = await visit(["tenants", "browse", "books", "b"]);
    const shows = (texts) => untilColumn(page, "Records", "Data", texts);
    await shows(range(230, 131));
    await press(page, "Older");
    await shows(range(130, 31));
    await page.keyboard.press("Enter");
    await shows(range(30, 1));
    await page.reload();
    await shows(range(30, 1));
    await press(page, "Newer");
    await shows(range(130, 31));

    await filter(page, { "Start at": `${early.first + 4}` });
    await shows(range(5, 1));
    await filter(page, { "Start at": new Date(early.time).toISOString() });
    await shows(range(120, 21));
    await page.getByLabel("Start at").fill(new Date(late.time).toISOString());
    await page.getByLabel("Order").selectOption("Oldest first");
    await shows(range(121, 220));
    await filter(page, { "Start at": "", Key: "k3" });
    await shows(["3", "53", "103", "153", "203"]);
    await filter(page, { "Start at": "soon" });
    await shown(page, "must be a seq, or a time");

    await filter(page, { "Start at": "", Key: "", Tag: "rare" });
    await shown(page, "It must match exactly, with its capitals and spaces.");
    await filter(page, { Tag: "", Key: "k7 " });
    await follow(page, "Try without it");
    await follow(page, "rare");
    await shows(["207", "107", "7"]);
    expect(await page.getByLabel("Tag").inputValue()).toBe("rare ");
    await page.goBack();
    await shows(["7", "57", "107", "157", "207"]);
  });

  test("a record opens whole at its own address", async () => {
    const book = (await tenantWith("whole", ["b"])).book("b");
    const json = `{"long":"${"é א".repeat(7000)}","id":9007199254740993}`;
    const bytes = Uint8Array.from({ length: 4001 }, (_, at) => at);
    const labels = { key: "its key", tags: ["its tag"], headers: { source: "web ".repeat(50) + "end" } };
    const { first, last } = await book.append([{ data: new JsonText(json), ...labels }, { data: bytes }]);
    const page = await visit(["tenants", "whole", "books", "b", "records", `${first}`]);
    const data = page.getByRole("region", { name: "Data" }).locator("code");
    expect(await data.textContent()).toBe(json);
    expect(await cellsOf(page, "Headers", "Value")).toEqual([labels.headers.source]);
    await shown(page, "its key");
    await shown(page, "its tag");
    await page.getByLabel("Indent").check();
    await shown(page, '"id": 9007199254740993');

    await follow(page, "b");
    await follow(page, `${last}`);
    await shown(page, "000fa0 a0");
    const [download] = await Promise.all([page.waitForEvent("download"), follow(page, "Download")]);
    expect(new Uint8Array(readFileSync(await download.path()))).toEqual(bytes);
    await book.trim({ through: last });
    await hurry(page);
    await shown(page, `Not found: the book is trimmed through seq ${last}`);
  });
}
