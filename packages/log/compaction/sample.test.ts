import { expect, test } from "vitest";
import { Random } from "../../../testbed/random.ts";
import { FileSample } from "./sample.ts";

const SHAPES = {
  "the oldest are dead": (number: number) => ({ bytes: 500, isDead: number < 9000 }),
  "every other one is dead": (number: number) => ({ bytes: 500, isDead: number % 2 === 0 }),
  "a few large ones are dead": (number: number) => ({ bytes: number % 2000 ? 300 : 900_000, isDead: !(number % 2000) }),
};

test.each(Object.entries(SHAPES))("a sample tells a file's dead share where %s", (_name, shape) => {
  const values = Array.from({ length: 20_000 }, (_, number) => shape(number));
  const bytesOf = (some: typeof values) => some.reduce((sum, { bytes }) => sum + bytes, 0);
  const truth = bytesOf(values.filter(({ isDead }) => isDead)) / bytesOf(values);
  for (let seed = 1; seed <= 10; seed++) {
    const random = new Random(seed);
    const sample = new FileSample(bytesOf(values), () => random.integer(0, 999_999) / 1e6);
    values.forEach(({ bytes }, number) => sample.offer({ series: 1, number, bytes, isSuperseded: false }));
    const picks = sample.steps().flat();
    const dead = picks.reduce((sum, { number, weight }) => sum + (values[number].isDead ? weight : 0), 0);
    expect(picks.length).toBeLessThanOrEqual(100);
    expect(Math.abs(dead / bytesOf(values) - truth), `seed ${seed}`).toBeLessThan(0.15);
  }
});

test("a sample's steps keep to one series each, and say which values are superseded", () => {
  const sample = new FileSample(300, () => 0.5);
  const values = [1, 1, 2].map((series, number) => ({ series, number, bytes: 100, isSuperseded: number === 1 }));
  for (const value of values) sample.offer(value);
  expect(sample.steps()).toMatchObject([values.slice(0, 2), values.slice(2)]);
});
