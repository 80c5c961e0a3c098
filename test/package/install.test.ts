import { hash } from "node:crypto";
import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { ROOT } from "../../testbed/checkout.ts";
import { Child, succeed } from "../../testbed/child.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { LISTENING } from "../../testbed/server.ts";
import { INSTALL_TIMEOUT_MS, OUTSIDE, scratchRepository } from "./repository.ts";

/** Makes the tarball that `npm install` unpacks for this source. For a git URL, npm clones and builds first. */
async function pack(source: string) {
  const folder = scratchDir();
  await succeed("npm", ["pack", source], { cwd: folder, env: OUTSIDE });
  return join(folder, readdirSync(folder)[0]);
}

/** The mode and the hash of each file in a tarball. */
async function contentsOf(tarball: string) {
  const cwd = scratchDir();
  await succeed("tar", ["-xzf", tarball], { cwd });
  const files = readdirSync(cwd, { recursive: true, encoding: "utf8" }).filter((file) =>
    statSync(join(cwd, file)).isFile(),
  );
  const summary = (path) => `${statSync(path).mode} ${hash("sha256", readFileSync(path))}`;
  return Object.fromEntries(files.map((file) => [file, summary(join(cwd, file))]));
}

const CONSUMER = `
import { firstValueFrom } from "rxjs";
import { type Client, connect, WeftlogError } from "weftlog";
import { open } from "weftlog/embedded";
import { consumerGroup, processor } from "weftlog/streams";

async function use(client: Client): Promise<void> {
  const acme = client.tenant("acme");
  const orders = acme.book<{ cost: number }>("orders");
  await acme.create();
  await orders.create();
  await orders.append({ data: { cost: 7 } });
  const record = await firstValueFrom(orders.observe());
  // @ts-expect-error The data has the book's type.
  void record.data.price;
  const error: unknown = await acme.book("missing").tail().catch((cause: unknown) => cause);
  const doubled: number = await firstValueFrom(consumerGroup(orders, "double").consume(({ data }) => 2 * data.cost));
  const tripled: number = await firstValueFrom(processor(orders, "triple").run(({ data }) => 3 * data.cost));
  console.log(record.data.cost, doubled, tripled, error instanceof WeftlogError && error.code);
  await client.close();
}

export async function main(url: string, token: string): Promise<void> {
  await use(await connect({ url, token }));
  await use(await open({ data: "embedded-data" }));
}
`;

// With no Node types and no skipLibCheck, our declarations must stand on their own.
const STRICT = { strict: true, skipLibCheck: false, types: [], module: "nodenext", target: "es2022" };

let tarball;
beforeAll(async () => void (tarball = await pack(ROOT)), INSTALL_TIMEOUT_MS);

test("a git URL gives the same package as a tarball", { timeout: INSTALL_TIMEOUT_MS }, async () => {
  const fromGit = await pack(`git+file://${await scratchRepository()}`);
  expect(await contentsOf(fromGit)).toEqual(await contentsOf(tarball));
});

describe("once installed", () => {
  let options;
  let weftlog;

  beforeAll(async () => {
    const project = scratchDir();
    options = { cwd: project, env: { ...OUTSIDE, WEFTLOG_ADMIN_TOKEN: "an-admin-token-for-this-test" } };
    weftlog = join(project, "node_modules/.bin/weftlog");
    writeFileSync(join(project, "package.json"), JSON.stringify({ private: true, type: "module" }));
    await succeed("npm", ["install", tarball], options);
  }, INSTALL_TIMEOUT_MS);

  test("the package holds the build and the examples, and no source or test", () => {
    const files = readdirSync(join(options.cwd, "node_modules/weftlog"), { recursive: true });
    const examples = readdirSync(join(ROOT, "examples"), { recursive: true, encoding: "utf8" });
    expect(files).toEqual(
      expect.arrayContaining([
        "LICENSE",
        "README.md",
        "dist/console/preact.license",
        "dist/apps/cli/bundle/third-party.license",
        ...examples.map((file) => `examples/${file}`),
      ]),
    );
    expect(files.filter((file) => /(?<!\.d)\.ts$|\.test\./.test(file) && !file.startsWith("node_modules"))).toEqual([]);
  });

  test("weftlog demo adds up", async () => {
    const output = await succeed(weftlog, ["demo"], options);
    for (const figure of [/\b46\b/, /\b10,000\b/, /\b40,545,276\b/]) expect(output).toMatch(figure);
  });

  test("an example runs where it was installed", async () => {
    const output = await succeed(process.execPath, ["node_modules/weftlog/examples/orders.mjs"], options);
    expect(output).toContain("19 buyers were told it is sold out");
  });

  test("a strict TypeScript program compiles, and runs embedded and against weftlog serve, which has its console", async () => {
    writeFileSync(join(options.cwd, "consumer.ts"), CONSUMER);
    const tsconfig = { compilerOptions: STRICT, files: ["consumer.ts"] };
    writeFileSync(join(options.cwd, "tsconfig.json"), JSON.stringify(tsconfig));
    await succeed(join(ROOT, "node_modules/.bin/tsc"), [], options);

    const server = new Child(weftlog, ["serve", "--port", "0"], options);
    const [, url] = await server.printed(LISTENING);
    const script = `import("./consumer.js").then(({ main }) => main("${url}", process.env.WEFTLOG_ADMIN_TOKEN))`;
    expect(await succeed(process.execPath, ["-e", script], options)).toBe("7 14 21 not_found\n".repeat(2));

    const page = await (await fetch(url)).text();
    const files = Array.from(page.matchAll(/(?:href|src)="(.*?)"/g), ([, path]) => fetch(`${url}/${path}`));
    expect((await Promise.all(files)).map(({ status }) => status)).toEqual([200, 200, 200]);
  });
});
