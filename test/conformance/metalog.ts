import { expect, test } from "vitest";
import type { AppendOutcome, Metalog } from "../../packages/log/ports.ts";
import { textOf, utf8 } from "../../packages/wire/bytes.ts";

/** Two writers' handles on one new, empty, healthy metalog. `reopen` drops both, and opens what they stored. */
export type MetalogFactory = () => Promise<{ metalog: Metalog; rival: Metalog; reopen: () => Promise<Metalog> }>;

const POLLING = { timeout: 30_000, interval: 5 };

function append(metalog: Metalog, after: number, text: string) {
  return new Promise<AppendOutcome>((resolve) => metalog.append(after, utf8(text), resolve));
}

/** A read may be short or stale, so this reads on, and tries again, until it has what is expected. */
async function expectFrom(metalog: Metalog, from: number, expected: string[]) {
  const readAll = async () => {
    const texts: string[] = [];
    for (;;) {
      const some = await new Promise<Uint8Array[] | undefined>((done) => metalog.read(from + texts.length, done));
      if (!some?.length) return texts;
      texts.push(...some.map((bytes) => textOf(bytes)));
    }
  };
  await expect.poll(readAll, POLLING).toEqual(expected);
}

/** What every metalog must do. */
export function metalogConformance(make: MetalogFactory) {
  test("entries are read in order from any position, also after reopening", async () => {
    const { metalog, rival, reopen } = await make();
    await expectFrom(metalog, 1, []);
    const texts = Array.from({ length: 30 }, (_, index) => `entry ${index + 1}`);
    for (const [after, text] of texts.entries()) expect(await append(metalog, after, text)).toBe("appended");
    for (const from of [1, 17, 30, 31, 99]) await expectFrom(rival, from, texts.slice(from - 1));
    const reopened = await reopen();
    expect(await append(reopened, 29, "late")).toBe("conflict");
    expect(await append(reopened, 30, "next")).toBe("appended");
    await expectFrom(reopened, 1, [...texts, "next"]);
  });

  test("a read before a trim is told where the entries start, and positions go on as they were", async () => {
    const { metalog, reopen } = await make();
    for (const [after, text] of ["a", "b", "c", "d"].entries()) await append(metalog, after, text);
    metalog.trim(3);
    await expect.poll(() => new Promise((done) => metalog.read(2, done)), POLLING).toEqual({ first: 3 });
    const reopened = await reopen();
    expect(await append(reopened, 4, "e")).toBe("appended");
    await expectFrom(reopened, 3, ["c", "d", "e"]);
  });

  test("an append after any length but the true one conflicts, and writes nothing", async () => {
    const { metalog } = await make();
    expect(await append(metalog, 1, "early")).toBe("conflict");
    expect(await append(metalog, 0, "first")).toBe("appended");
    expect(await append(metalog, 0, "late")).toBe("conflict");
    expect(await append(metalog, 2, "early")).toBe("conflict");
    await expectFrom(metalog, 1, ["first"]);
  });

  test("of rivals for a position exactly one wins, and a read shows which", async () => {
    const { metalog, rival } = await make();
    const winners: string[] = [];
    for (let after = 0; after < 10; after++) {
      const outcomes = await Promise.all([metalog, rival].map((each, who) => append(each, after, `${after}.${who}`)));
      expect(outcomes.toSorted()).toEqual(["appended", "conflict"]);
      winners.push(`${after}.${outcomes.indexOf("appended")}`);
    }
    await expectFrom(metalog, 1, winners);
  });

  test("no callback runs before its call returns", async () => {
    const { metalog } = await make();
    let calls = 0;
    metalog.append(0, utf8("wins"), () => calls++);
    metalog.append(5, utf8("conflicts"), () => calls++);
    metalog.read(1, () => calls++);
    expect(calls).toBe(0);
    await expect.poll(() => calls, POLLING).toBe(3);
  });
}
