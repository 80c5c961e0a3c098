import { expect, test } from "vitest";
import { FrameBuilder } from "../../wire/frame.ts";
import { admit, checkRecords } from "./admit.ts";

test("a frame's records are checked a slice at a time, and admitted as they would be at once", () => {
  const builder = new FrameBuilder();
  for (let append = 0; append < 100; append++) {
    builder.begin(1);
    builder.record("orders", { tags: [`${append}`] }, `[${"0,".repeat(20_000)}${append % 10 === 0 ? "" : "0"}]`, false);
  }
  const frame = builder.finish();
  const steps = checkRecords(frame);
  let [step, slices] = [steps.next(), 0];
  for (; !step.done; step = steps.next()) slices++;
  expect(slices).toBe(50);
  const sliced = admit(frame, { tenant: 1, faults: step.value });
  expect(sliced.stubs).toHaveLength(10);
  expect(JSON.stringify(sliced.stubs)).toBe(JSON.stringify(admit(frame, { tenant: 1 }).stubs));
  expect(Buffer.compare(sliced.header, admit(frame, { tenant: 1 }).header)).toBe(0);
});
