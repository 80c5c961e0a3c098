export interface Placed {
  /** The item's index, which the heap keeps, so that `remove` needs no search. An item can be in only one heap. */
  place: number;
}

/** A binary min-heap. The fields by which an item is compared must not change while it is in the heap. */
export class Heap<Item extends Placed> {
  private readonly items: Item[] = [];
  private readonly compare: (a: Item, b: Item) => number;

  constructor(compare: (a: Item, b: Item) => number) {
    this.compare = compare;
  }

  get first(): Item | undefined {
    return this.items[0];
  }

  get size(): number {
    return this.items.length;
  }

  add(item: Item): void {
    item.place = this.items.push(item) - 1;
    this.settle(item);
  }

  remove(item: Item): void {
    const last = this.items.pop()!;
    if (last === item) return;
    this.put(last, item.place);
    this.settle(last);
  }

  /** Moves an item up or down to where it belongs. */
  private settle(item: Item): void {
    const { items, compare } = this;
    let { place } = item;
    while (place > 0 && compare(item, items[(place - 1) >> 1]!) < 0) {
      const parent = (place - 1) >> 1;
      this.put(items[parent]!, place);
      place = parent;
    }
    for (let child = 2 * place + 1; child < items.length; child = 2 * place + 1) {
      if (child + 1 < items.length && compare(items[child + 1]!, items[child]!) < 0) child++;
      if (compare(item, items[child]!) <= 0) break;
      this.put(items[child]!, place);
      place = child;
    }
    this.put(item, place);
  }

  private put(item: Item, place: number): void {
    this.items[place] = item;
    item.place = place;
  }
}
