import { expect, test } from "vitest";
import { scratchDir } from "../../../testbed/scratch.ts";
import { openDataDirectory } from "../disk/data-directory.ts";
import { Lifetime } from "./lifetime.ts";

const throwing = (message) => () => {
  throw new Error(message);
};

test("all closers run though some throw, the first error is given, and the directory is unlocked", async () => {
  const [data, closed] = [scratchDir(), []];
  const running = await Lifetime.begin(data, "embedded", async (life) => {
    life.onClose(() => closed.push("oldest"));
    life.onClose(throwing("second"));
    life.onClose(() => closed.push("between"));
    life.keep({ close: async () => throwing("first")() });
  });
  await expect(running.close()).rejects.toThrow("first");
  expect(closed).toEqual(["between", "oldest"]);
  openDataDirectory(data, "embedded").unlock();
});

test("a failed start gives its own error, though undoing it fails too", async () => {
  const data = scratchDir();
  const starting = Lifetime.begin(data, "embedded", async (life) => {
    life.onClose(throwing("closing"));
    throw new Error("starting");
  });
  await expect(starting).rejects.toThrow("starting");
  openDataDirectory(data, "embedded").unlock();
});
