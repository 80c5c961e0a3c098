import { expect, test } from "vitest";
import { hiddenBookHas } from "./hidden-books.ts";

const PROPERTIES = ["holdsProgress", "isOpenToConsumers", "isTrimmedByWriters", "listsTags", "holdsExpiry"] as const;

test.each([
  ["orders", []],
  ["orders/group/billing", []],
  ["orders/$other", []],
  ["orders/$group", []],
  ["orders/$group/", ["holdsProgress", "isOpenToConsumers"]],
  ["orders/$group/billing", ["holdsProgress", "isOpenToConsumers", "listsTags"]],
  ["orders/$processor/totals", ["isOpenToConsumers", "listsTags"]],
  ["orders/$processor/totals/$state/0", ["isOpenToConsumers"]],
  ["jobs/$queue", ["isTrimmedByWriters"]],
  ["jobs/$queues", []],
  ["users/$store/upkeep", ["isTrimmedByWriters"]],
  ["shop/$functions", ["isTrimmedByWriters"]],
  ["jobs/$queue/$group/x", ["isTrimmedByWriters", "listsTags"]],
  ["chat/$stream", ["holdsProgress", "holdsExpiry"]],
  ["chat/$stream/more", []],
  ["chat/$other/$stream", ["holdsExpiry"]],
])("the book %s has the properties %j", (book, properties) => {
  expect(PROPERTIES.filter((property) => hiddenBookHas(book, property))).toEqual(properties);
});
