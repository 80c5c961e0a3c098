/**
 * Sets the clock of this process, and of the Node processes that it starts, back to the start of 2020. So a sample is
 * years old on the day it is made, and its tests meet the same expired leases, timers and tokens on any later date.
 */
if (process.env.SAMPLE_CLOCK_SHIFT_MS === undefined) {
  process.env.SAMPLE_CLOCK_SHIFT_MS = String(Date.UTC(2020, 0, 1) - Date.now());
  process.env.NODE_OPTIONS = `--import ${import.meta.url}`;
}
const shiftMs = Number(process.env.SAMPLE_CLOCK_SHIFT_MS);
const realNow = Date.now;

Date.now = () => realNow() + shiftMs;
globalThis.Date = new Proxy(Date, { construct: (Real, args) => new Real(...(args.length > 0 ? args : [Date.now()])) });
Object.defineProperty(performance, "timeOrigin", { value: performance.timeOrigin + shiftMs });
