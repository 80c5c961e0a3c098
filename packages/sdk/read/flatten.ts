/** The prototype of all async iterators. It has what the runtime adds, such as support for `await using`. */
const ASYNC_ITERATOR: object = Object.getPrototypeOf(Object.getPrototypeOf(async function* () {}.prototype));

/**
 * Equivalent to a generator that runs `for await (const items of lists) yield* items`, but with one promise for each
 * item. A real generator makes several, which costs more than decoding a small record.
 */
export function flatten<Item>(lists: AsyncGenerator<Iterator<Item, void>, void>): AsyncGenerator<Item, void> {
  return new Flattened(lists) as Flattened<Item> & AsyncGenerator<Item, void>;
}

type Step<Item> = IteratorResult<Item, void>;

class Flattened<Item> {
  readonly #lists: AsyncGenerator<Iterator<Item, void>, void>;
  #items: Iterator<Item, void> | undefined;
  /** How many calls are pending, and the last of them. As with a generator, a new call queues behind them. */
  #unanswered: number = 0;
  #last: Promise<unknown> | undefined;

  constructor(lists: AsyncGenerator<Iterator<Item, void>, void>) {
    this.#lists = lists;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<Step<Item>> {
    try {
      const step = this.#unanswered === 0 ? this.#take() : undefined;
      return step === undefined ? this.#inOrder(() => this.#advance()) : Promise.resolve(step);
    } catch (error) {
      return this.throw(error);
    }
  }

  return(value: void | PromiseLike<void>): Promise<Step<Item>> {
    return this.#inOrder(() => this.#end(this.#lists.return(value)));
  }

  throw(error: unknown): Promise<Step<Item>> {
    return this.#inOrder(() => this.#end(this.#lists.throw(error)));
  }

  #take(): Step<Item> | undefined {
    const step = this.#items?.next();
    return step?.done ? undefined : step;
  }

  async #advance(): Promise<Step<Item>> {
    try {
      for (;;) {
        const step = this.#take();
        if (step !== undefined) return step;
        this.#items = undefined;
        const list = await this.#lists.next();
        if (list.done) return list;
        this.#items = list.value;
      }
    } catch (error) {
      return this.#end(this.#lists.throw(error));
    }
  }

  async #end(ending: Promise<Step<unknown>>): Promise<Step<Item>> {
    this.#items = undefined;
    return (await ending) as IteratorReturnResult<void>;
  }

  #inOrder(call: () => Promise<Step<Item>>): Promise<Step<Item>> {
    const answer = this.#unanswered++ === 0 ? call() : this.#last!.then(call);
    const answered = (): number => this.#unanswered--;
    this.#last = answer.then(answered, answered);
    return answer;
  }
}
Object.setPrototypeOf(Flattened.prototype, ASYNC_ITERATOR);
