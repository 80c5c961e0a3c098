/** What a test starts ends with that test, passed or failed. What `beforeAll` starts ends with the file. */
import { afterAll, beforeEach, vi } from "vitest";
import { cleanUp, cleanupMark } from "../../testbed/cleanup.ts";

beforeEach(({ task, onTestFinished }) => {
  // Concurrent tests share the stack, so theirs waits for the end of the file.
  if (task.concurrent) return;
  const mark = cleanupMark();
  onTestFinished(() => cleanUp(mark));
});

afterAll(async () => {
  try {
    await cleanUp();
  } finally {
    // The next file may run in this process, with the same modules.
    vi.restoreAllMocks();
  }
});
