/** Serves the console's files, which hold no data and so need no token. */
import { readFile } from "node:fs/promises";
import type { FastifyInstance } from "fastify";
import { packageFile } from "../../../../packages/primitives/package-files.ts";
import { WeftlogError } from "../../../../packages/wire/errors.ts";

const FILES = [
  { path: "/", name: "index.html", type: "text/html" },
  { path: "/console/main.js", name: "main.js", type: "text/javascript" },
  { path: "/console/style.css", name: "style.css", type: "text/css" },
  { path: "/console/icon.svg", name: "icon.svg", type: "image/svg+xml" },
];

/** With no Trusted Types policy allowed, the browser refuses every way of turning a string into markup. */
const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
];

const HEADERS = {
  "Content-Security-Policy": POLICY.join("; "),
  "X-Content-Type-Options": "nosniff",
  "Referrer-Policy": "no-referrer",
  "Cache-Control": "no-cache",
};

export function addConsoleRoutes(app: FastifyInstance): void {
  for (const { path, name, type } of FILES) {
    let content: Buffer | undefined;
    app.get(path, { exposeHeadRoute: true, config: { isOpen: true } }, async (_request, reply) => {
      content ??= await readBuilt(name);
      return reply.headers(HEADERS).type(`${type}; charset=utf-8`).send(content);
    });
  }
}

async function readBuilt(name: string): Promise<Buffer> {
  try {
    return await readFile(packageFile(`dist/console/${name}`));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ENOENT") throw error;
    throw new WeftlogError("not_found", "the console has not been built; run `npm run build`");
  }
}
