import { defineConfig } from "vitest/config";

const CLUSTER_TESTS = "test/cluster/**/*.test.ts";

export default defineConfig({
  test: {
    setupFiles: ["test/support/setup.ts"],
    // Generous, because these only end a hang: no test judges speed.
    testTimeout: 120_000,
    hookTimeout: 120_000,
    projects: [
      {
        extends: true,
        test: {
          name: "single",
          include: ["{apps,packages,test}/**/*.test.ts"],
          exclude: [CLUSTER_TESTS, "**/node_modules/**"],
          maxWorkers: 2,
          sequence: { groupOrder: 1 },
        },
      },
      {
        extends: true,
        // A cluster's processes take each other for dead when they are starved, so each file has the machine to itself.
        test: { name: "cluster", include: [CLUSTER_TESTS], maxWorkers: 1, sequence: { groupOrder: 2 } },
      },
    ],
  },
});
