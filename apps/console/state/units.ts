/** The units in which an amount can be typed, smallest first, with their sizes. */
export type Units = Record<string, number>;

export const PLAIN: Units = { "": 1 };
export const BYTES: Units = { B: 1, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40 };
export const SECONDS: Units = { s: 1, min: 60, h: 3600, d: 86_400 };

/** The largest unit in which the amount is whole, so that showing it rounds nothing. */
export function exactly(amount: number, units: Units): [number, string] {
  const sizes = Object.entries(units);
  const [unit, size] = sizes.findLast(([, each]) => amount > 0 && amount % each === 0) ?? sizes[0]!;
  return [amount / size, unit];
}
