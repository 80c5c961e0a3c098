import { expect, onTestFinished, test, vi } from "vitest";
import { TICK_MS } from "./ports.ts";
import { Ticker } from "./ticker.ts";

test.each([
  [true, 10],
  [false, 80],
])(
  "a ticker that may rest (%s) ticks %i times in 2 idle seconds, and at its full rate after work",
  (mayRest, idleTicks) => {
    vi.useFakeTimers({ toFake: ["setInterval", "clearInterval", "setImmediate"] });
    onTestFinished(() => void vi.useRealTimers());
    const [ticker, tick] = [new Ticker(mayRest), vi.fn<() => void>()];
    const ticksIn = (ms) => {
      tick.mockClear();
      vi.advanceTimersByTime(ms);
      return tick.mock.calls.length;
    };
    const remove = ticker.add(tick);
    ticksIn(1001);
    expect(ticksIn(2000)).toBe(idleTicks);
    ticker.sawWork();
    expect(ticksIn(3 * TICK_MS + 1)).toBe(3);
    remove();
    ticker.sawWork();
    expect(ticksIn(1000)).toBe(0);
  },
);
