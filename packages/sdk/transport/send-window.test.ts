import { expect, test } from "vitest";
import { SendWindow } from "./send-window.ts";

function fill(window: SendWindow, tenant: string, bytes: number) {
  let taken = 0;
  while (window.tryAcquire(tenant, bytes)) taken++;
  return taken;
}

test("each tenant gets half of the bytes that the others leave, short of a reserve for those who hold little", () => {
  const window = new SendWindow({ windowBytes: 800, maxRequests: 1000 });
  expect(["a", "b", "c"].map((tenant) => fill(window, tenant, 10))).toEqual([40, 10, 1]);
  window.release("a", 200);
  expect(fill(window, "c", 10)).toBe(19);
});

test("and half of the requests", () => {
  const window = new SendWindow({ windowBytes: 1e6, maxRequests: 16 });
  expect(["a", "b", "c", "d", "e", "f"].map((tenant) => fill(window, tenant, 1))).toEqual([8, 4, 2, 1, 1, 0]);
});

test("a request larger than the share goes, in spite of a waiting read, but never past the window", () => {
  const window = new SendWindow({ windowBytes: 800, maxRequests: 16 });
  expect([1, 600].map((bytes) => window.tryAcquire("a", bytes))).toEqual([true, true]);
  expect(window.tryAcquire("b", 600)).toBe(false);
});

test("subscriptions leave room for their tenant's other requests", () => {
  const window = new SendWindow({ windowBytes: 800, maxRequests: 16 });
  while (window.takesSubscriptions) window.tryAcquire(undefined, 1);
  expect(fill(window, "a", 1)).toBe(2);
});
