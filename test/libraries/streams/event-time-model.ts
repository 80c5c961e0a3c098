/** Event time done naively, with every record kept, for the tests to compare with. */
import type { Random } from "../../../testbed/random.ts";

export interface Event {
  key: string;
  data: { id: number; at: number };
}

/** Mostly a little out of order, sometimes far behind, and with gaps. */
export function drawEvents(random: Random, count: number, keys: number): Event[] {
  let now = -200;
  return Array.from({ length: count }, (_, id) => {
    now += random.chance(0.02) ? random.integer(50, 300) : random.integer(0, 4);
    const at = now - random.integer(0, random.chance(0.1) ? 150 : 25);
    return { key: random.chance(0.1) ? "__proto__" : `key:${random.integer(1, keys)}`, data: { id, at } };
  });
}

/** The watermark that each event meets. `clockOf` says which events share one. */
export function watermarks(events: Event[], latenessMs: number, clockOf = (_event: Event) => 0) {
  const highest = new Map<number, number>();
  return events.map((event) => {
    const clock = clockOf(event);
    highest.set(clock, Math.max(highest.get(clock) ?? -Infinity, event.data.at));
    return highest.get(clock)! - latenessMs;
  });
}

/** Each window with the ids of its records, and the ids of the late ones. */
export function modelWindows(events: Event[], shape, marks: number[]) {
  const late: number[] = [];
  const counted = events.filter(({ data }, index) => {
    const starts = shape.gapMs ? [] : startsAround(data.at, shape);
    const isLate = shape.gapMs
      ? data.at < marks[index]!
      : starts.some((start) => start + shape.sizeMs <= marks[index]!);
    if (isLate) late.push(data.id);
    return !isLate;
  });
  const windows = shape.gapMs ? sessions(counted, shape.gapMs) : fixedWindows(counted, shape);
  for (const { value } of windows) value.sort((a, b) => a - b);
  return { windows, late };
}

/** Each key's items, in their order. */
export function byKey(items: { key?: string }[]) {
  const grouped = new Map();
  for (const item of items) grouped.set(item.key, [...(grouped.get(item.key) ?? []), item]);
  return grouped;
}

export async function dataOf(book) {
  const all = [];
  for await (const { data } of book.read()) all.push(data);
  return all;
}

function startsAround(at: number, { sizeMs, everyMs }) {
  const times = Array.from({ length: sizeMs }, (_, back) => at - back);
  return times.filter((start) => start % everyMs === 0);
}

function fixedWindows(events: Event[], shape) {
  const windows = new Map();
  for (const { key, data } of events) {
    for (const start of startsAround(data.at, shape)) {
      const id = `${key} ${start}`;
      if (!windows.has(id)) windows.set(id, { key, start, end: start + shape.sizeMs, value: [] });
      windows.get(id).value.push(data.id);
    }
  }
  return [...windows.values()].toSorted((a, b) => a.end - b.end);
}

function sessions(events: Event[], gapMs: number) {
  const windows = [];
  for (const { key, data } of events.toSorted((a, b) => a.data.at - b.data.at)) {
    let open = windows.findLast((window) => window.key === key);
    if (open === undefined || open.end <= data.at) windows.push((open = { key, start: data.at, end: 0, value: [] }));
    open.end = data.at + gapMs;
    open.value.push(data.id);
  }
  return windows;
}
