/** A seeded source of chance: a counter through a 32-bit mixer. */
export class Random {
  private counter: number;

  constructor(seed: number) {
    this.counter = mix(mix(seed) + 1);
  }

  /** From 0 up to 1. */
  next() {
    this.counter = (this.counter + 0x9e3779b9) | 0;
    return mix(this.counter) / 2 ** 32;
  }

  chance(probability: number) {
    return probability > 0 && this.next() < probability;
  }

  between(low: number, high: number) {
    return low + (high - low) * this.next();
  }

  /** Both ends included. */
  integer(low: number, high: number) {
    return Math.floor(this.between(low, high + 1));
  }

  pick<Item>(items: readonly Item[]): Item {
    return items[this.integer(0, items.length - 1)]!;
  }

  /** A name, each as likely as its weight. `undefined` if all are 0. */
  weighted<Name extends string>(weights: Record<Name, number>): Name | undefined {
    const names = Object.keys(weights) as Name[];
    let left = this.next() * names.reduce((sum, name) => sum + weights[name], 0);
    return names.find((name) => (left -= weights[name]) < 0);
  }
}

function mix(value: number) {
  const once = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  const twice = Math.imul(once ^ (once >>> 13), 0xc2b2ae35);
  return (twice ^ (twice >>> 16)) >>> 0;
}
