import { expect, test } from "vitest";
import { Random } from "../../../../../testbed/random.ts";
import { Calendar } from "./calendar.ts";

test.each([
  ["day", "America/New_York", "2013-11-03T12:00Z", "2013-11-03T00:00-04:00", "2013-11-04T00:00-05:00"],
  ["day", "America/Sao_Paulo", "2017-10-15T12:00Z", "2017-10-15T01:00-02:00", "2017-10-16T00:00-02:00"],
  ["day", "America/Sao_Paulo", "2018-02-17T12:00Z", "2018-02-17T00:00-02:00", "2018-02-18T00:00-03:00"],
  ["day", "America/Havana", "2019-11-03T12:00Z", "2019-11-03T00:00-04:00", "2019-11-04T00:00-05:00"],
  ["day", "Pacific/Apia", "2011-12-30T10:00Z", "2011-12-31T00:00+14:00", "2012-01-01T00:00+14:00"],
  ["week", "Asia/Kathmandu", "2024-03-03T18:14Z", "2024-02-26T00:00+05:45", "2024-03-04T00:00+05:45"],
  ["week", "UTC", "1969-12-28T23:59Z", "1969-12-22T00:00Z", "1969-12-29T00:00Z"],
  ["month", "Europe/Paris", "2024-02-29T23:00Z", "2024-03-01T00:00+01:00", "2024-04-01T00:00+02:00"],
  ["month", "UTC", "0050-12-15T00:00Z", "0050-12-01T00:00Z", "0051-01-01T00:00Z"],
])("the %s in %s that holds %s", (unit, zone, time, start, end) => {
  expect(new Calendar(unit, zone).periodAt(Date.parse(time))).toEqual({
    start: Date.parse(start),
    end: Date.parse(end),
  });
});

test("in any zone, a day starts and ends where the local date changes", () => {
  const random = new Random(1);
  for (let run = 0; run < 100; run++) {
    const timeZone = random.pick(Intl.supportedValuesOf("timeZone"));
    const time = Date.UTC(
      random.integer(2012, 2026),
      random.integer(0, 11),
      random.integer(1, 31),
      random.integer(0, 23),
    );
    const { start, end } = new Calendar("day", timeZone).periodAt(time);
    const format = new Intl.DateTimeFormat("en", { timeZone });
    const isSameDay = [start - 1, start, end - 1, end].map((each) => format.format(each) === format.format(time));
    expect(isSameDay, `${timeZone} at ${time}`).toEqual([false, true, true, false]);
  }
});
