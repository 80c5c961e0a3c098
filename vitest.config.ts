import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["{apps,packages,test}/**/*.test.ts"],
    setupFiles: ["test/support/setup.ts"],
    // Generous, because these only end a hang: no test judges speed.
    testTimeout: 120_000,
    hookTimeout: 120_000,
    maxWorkers: 2,
  },
});
