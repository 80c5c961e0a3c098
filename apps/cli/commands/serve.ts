import { join, relative, resolve } from "node:path";
import type { Command } from "commander";
import { isLoopback } from "../../../packages/primitives/loopback.ts";
import { packageFile } from "../../../packages/primitives/package-files.ts";
import { bytesOfMb, dataOption, minFreeOption } from "../options/arguments.ts";
import { addGatewayOptions, type GatewayFlags, gatewaySettings } from "../options/gateway-options.ts";
import { interruptSignal } from "../terminal/interrupt.ts";
import { shellWord } from "../terminal/printable.ts";

interface ServeOptions extends GatewayFlags {
  data: string;
  minFreeMb?: number;
}

const HELP = `
The admin token is WEFTLOG_ADMIN_TOKEN. Without it, the first start makes one and
keeps it in DIR/admin-token. SIGTERM or Ctrl-C stops the server cleanly.

Examples:
  weftlog serve
  weftlog serve --data /var/lib/weftlog --host 0.0.0.0 --tls-cert cert.pem --tls-key key.pem`;

export function addServe(program: Command): void {
  const command = program.command("serve").description("run the whole platform in one process");
  addGatewayOptions(command.addOption(dataOption("where the log is kept")))
    .addOption(minFreeOption())
    .addHelpText("after", HELP)
    .action(serve);
}

async function serve(options: ServeOptions): Promise<void> {
  const stop = interruptSignal();
  const { serveUntilStopped } = await import("../serve/listen.ts");
  const { startSingleProcess } = await import("../../embedded/single-process.ts");
  const settings = { ...gatewaySettings(options), data: options.data, minFreeBytes: bytesOfMb(options.minFreeMb) };
  await serveUntilStopped({
    options,
    stop,
    start: (logger, metrics) => startSingleProcess({ ...settings, logger, metrics }),
    announce: (url) => process.stdout.write(welcome(url, options.data, settings.adminToken !== undefined)),
  });
}

/** The text names where the token is, never the token itself, because it ends up in logs and screenshots. */
function welcome(url: string, data: string, tokenGiven: boolean): string {
  const token = tokenGiven ? '"$WEFTLOG_ADMIN_TOKEN"' : `"$(cat ${shellWord(join(data, "admin-token"))})"`;
  const sample = shellWord(relative(".", packageFile("examples/data/birdstrikes.csv")));
  const found = !tokenGiven && isLoopback(new URL(url)) && resolve(data) === resolve("data");
  // Outside a project that has the package, npx would look for it in the registry.
  const weftlog = process.env.npm_execpath || resolve(packageFile(".")) === resolve(".") ? "npx weftlog" : "weftlog";
  const exported = `  export WEFTLOG_URL=${shellWord(url)} WEFTLOG_TOKEN=${token}\n`;
  return `Weftlog is listening on ${url}

Paste this into another terminal, in this directory:

${found ? "" : exported}  ${weftlog} import ${sample} --tenant faa --book strikes --key 'Airport Name' --tag 'Origin State'
  ${weftlog} read --tenant faa --book strikes --limit 3

The same over HTTP:

${found ? exported : ""}  curl -H "Authorization: Bearer $WEFTLOG_TOKEN" "$WEFTLOG_URL/v1/tenants/faa/books/strikes/records?limit=3"

`;
}
