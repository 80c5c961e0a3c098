import { existsSync } from "node:fs";
import { join, relative, resolve } from "node:path";
import { defineConfig, type Plugin, type TestProjectInlineConfiguration } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

/**
 * A cluster's processes take each other for dead when they are starved, so these files run one at a time. Those that
 * are named mostly wait, and are slow to suspect a process, so they can share the machine.
 */
const CLUSTER =
  "test/cluster/**/!(access|command|conformance|console|jetstream|move|move-kills|placement|telemetry).test.ts";

/** The protocol's own suite allows half a second for some steps. It mostly waits, while the checks run at low priority. */
const TIMED = "test/durable-streams/conformance-*.test.ts";

/** These mostly compute, and meet no short timeout. `npm test` runs them at low priority, while the others wait. */
const BACKGROUND = [
  "test/{index,package}/*.test.ts",
  "test/verification/*/*.test.ts",
  "test/forgetting/{backup,damage,due}.test.ts",
  "test/cli/{commands,import}.test.ts",
  "test/client/docs.test.ts",
  "test/formats/samples.test.ts",
  "packages/wire/*.test.ts",
  "packages/vlog/index/**/*.test.ts",
  "packages/log/formats.test.ts",
  "apps/gateway/http/append-body.test.ts",
  "apps/cli/import/read-rows.test.ts",
];

/**
 * The files of `npm run test:quick`: every unit test, and the cheaper tests of each area. None may need a program of
 * testbed/programs.ts. With the checks they should take about 150 seconds of CPU time.
 */
const QUICK = [
  "{apps,packages}/**/*.test.ts",
  "test/public-api/*.test.ts",
  "test/docs/{links,paths}.test.ts",
  "test/http/!(events|reference|routes|socket).test.ts",
  "test/access/{narrow,revoking}.test.ts",
  "test/client/{conformance,protocol,schema}.test.ts",
  "test/durable-streams/platform.test.ts",
  "test/libraries/queue/{fold,queue}.test.ts",
  "test/libraries/store/{store,transactions}.test.ts",
  "test/libraries/streams/{event-time,group,membership,piping}.test.ts",
  "test/index/{cases,large-commands,malformed}.test.ts",
  "test/reads/{cache,latest,operators}.test.ts",
  "test/fairness/{reads,window}.test.ts",
  "test/quotas/commands.test.ts",
  "test/forgetting/janitor.test.ts",
  "test/verification/checkers/*.test.ts",
  "test/verification/simulation/{ordering,reconfiguration,status,tenants}.test.ts",
];

/** The files of `ISOLATED` that the quick tier runs too. */
const QUICK_ISOLATED = [
  "packages/sdk/libraries/streams/*/{log-time,crash-search}.test.ts",
  "packages/sdk/libraries/pool/fair-pool.test.ts",
  "packages/telemetry/metrics.test.ts",
  "test/libraries/functions/functions.test.ts",
];

/**
 * Files share their worker's modules, since loading and warming these anew costs seconds a file. These change the clock
 * or the telemetry of the whole process, so each gets its own.
 */
const ISOLATED = [
  ...QUICK_ISOLATED,
  "test/cluster/telemetry.test.ts",
  "test/durable-streams/expiry.test.ts",
  "test/forgetting/retention.test.ts",
  "test/http/socket.test.ts",
  "test/telemetry/sdk.test.ts",
];

/** Twice the cores, since these often wait for a disk or a timer. */
const SIDE_BY_SIDE = { maxWorkers: 4, sequence: { groupOrder: 3 } };

/**
 * These start first, in this order, since a long file that started last would run alone. Files that keep both cores
 * busy alternate with folders that mostly wait, so that the machine is neither idle nor starved.
 */
const LONG = [
  "test/misbehaving/tenant",
  "test/cluster/move-kills",
  "test/forgetting/bucket",
  "test/libraries/crashes",
  "test/libraries/services/",
  "test/libraries/queue/",
  "test/benchmarks/quick",
  "test/libraries/",
  "test/cluster/console",
  "test/forgetting/",
  "test/cluster/",
  "test/cli/",
  "test/console/",
  "test/durable-streams/",
  "test/package/",
  "test/verification/simulation/seeds",
  "test/verification/planted/",
  "test/verification/model/",
];

class LongFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rankOf = ({ moduleId }: TestSpecification): number =>
      [...LONG, ""].findIndex((start) => relative(import.meta.dirname, moduleId).startsWith(start));
    return (await super.sort(files)).sort((a, b) => rankOf(a) - rankOf(b));
  }
}

const ALL_PROJECTS: TestProjectInlineConfiguration[] = [
  { extends: true, test: { name: "timed", include: [TIMED], maxWorkers: 2, sequence: { groupOrder: 1 } } },
  {
    extends: true,
    test: { name: "cluster", include: [CLUSTER], isolate: false, maxWorkers: 1, sequence: { groupOrder: 2 } },
  },
  {
    extends: true,
    test: {
      name: "shared",
      include: ["{apps,packages,test}/**/*.test.ts"],
      exclude: [CLUSTER, TIMED, ...BACKGROUND, ...ISOLATED, "**/node_modules/**"],
      isolate: false,
      ...SIDE_BY_SIDE,
    },
  },
  { extends: true, test: { name: "isolated", include: ISOLATED, ...SIDE_BY_SIDE } },
  {
    extends: true,
    test: {
      name: "background",
      include: BACKGROUND,
      isolate: false,
      testTimeout: 600_000,
      maxWorkers: 2,
      sequence: { groupOrder: 4 },
    },
  },
];

const QUICK_PROJECTS: TestProjectInlineConfiguration[] = [
  { extends: true, test: { name: "shared", include: QUICK, exclude: ISOLATED, isolate: false, ...SIDE_BY_SIDE } },
  { extends: true, test: { name: "isolated", include: QUICK_ISOLATED, ...SIDE_BY_SIDE } },
];

/**
 * Gives tests the product as it was built, for Node to load by itself. Vitest would transform each source, and make each
 * use of an import a call of a getter. Only `npm test` asks for this, since it builds first.
 */
const BUILT_PRODUCT: Plugin = {
  name: "built-product",
  enforce: "pre",
  resolveId(source, importer) {
    if (importer === undefined || !/^\..*\.ts$/.test(source)) return undefined;
    const path = relative(import.meta.dirname, resolve(importer, "..", source));
    const built = join(import.meta.dirname, "dist", path.replace(/ts$/, "js"));
    return existsSync(built) ? built : undefined;
  },
};

const PRELOAD = `--require ${JSON.stringify(join(import.meta.dirname, "test/support/jit.cjs"))}`;

const isBuilt = (mode: string): boolean => mode === "full" || mode === "quick";

export default defineConfig(({ mode }) => ({
  test: {
    globalSetup: isBuilt(mode) ? ["test/support/warm-start.ts"] : [],
    server: { deps: { external: [/\/dist\/(apps|packages)\//] } },
    env: { NODE_OPTIONS: `${process.env.NODE_OPTIONS ?? ""} ${PRELOAD}` },
    setupFiles: ["test/support/setup.ts"],
    // Generous, because these only end a hang: no test judges speed.
    testTimeout: 120_000,
    hookTimeout: 120_000,
    sequence: { sequencer: LongFirst },
    projects: (mode === "quick" ? QUICK_PROJECTS : ALL_PROJECTS).map((project) => ({
      ...project,
      plugins: isBuilt(mode) ? [BUILT_PRODUCT] : [],
    })),
  },
}));
