import { Command } from "commander";
import { packageVersion } from "../../packages/primitives/package-files.ts";
import { addAppend } from "./commands/append.ts";
import { addAudit } from "./commands/audit.ts";
import { addBackup } from "./commands/backup.ts";
import { addBook } from "./commands/book.ts";
import { addCluster } from "./commands/cluster.ts";
import { addDefaults } from "./commands/defaults.ts";
import { addDemo } from "./commands/demo.ts";
import { addErase } from "./commands/erase.ts";
import { addFunction } from "./commands/function.ts";
import { addGroup } from "./commands/group.ts";
import { addImport } from "./commands/import.ts";
import { addLog } from "./commands/log.ts";
import { addQueue } from "./commands/queue.ts";
import { addRead } from "./commands/read.ts";
import { addReclaim } from "./commands/reclaim.ts";
import { addRoles } from "./commands/roles.ts";
import { addServe } from "./commands/serve.ts";
import { addServer } from "./commands/server.ts";
import { addService } from "./commands/service.ts";
import { addShard } from "./commands/shard.ts";
import { addStatus } from "./commands/status.ts";
import { addTenant } from "./commands/tenant.ts";
import { addToken } from "./commands/token.ts";
import { addTop } from "./commands/top.ts";
import { addVerify } from "./commands/verify.ts";
import { EXIT_HELP } from "./terminal/failure.ts";
import { printableLines } from "./terminal/printable.ts";

const HELP = `
Examples:
  weftlog serve
  weftlog import orders.csv --tenant acme --book orders --key customer
  weftlog read --tenant acme --book orders --follow

Clients use WEFTLOG_URL and WEFTLOG_TOKEN. Without them they find the server and
its admin token through the data directory: --data, WEFTLOG_DATA or ./data.

${EXIT_HELP}`;

/** Commands import the server, the SDK and the file readers only when they run, so that each starts quickly. */
export function buildProgram(): Command {
  const program = new Command("weftlog")
    .description("A durable, totally ordered log that many tenants share.")
    .version(packageVersion())
    .exitOverride()
    .configureOutput({ outputError: (text, write) => write(printableLines(text)) })
    .showHelpAfterError("Add --help for usage.")
    .addHelpText("after", HELP);
  addServe(program);
  addCluster(program);
  addRoles(program);
  addTenant(program);
  addDefaults(program);
  addToken(program);
  addAudit(program);
  addBook(program);
  addGroup(program);
  addQueue(program);
  addService(program);
  addFunction(program);
  addAppend(program);
  addImport(program);
  addRead(program);
  addStatus(program);
  addTop(program);
  addShard(program);
  addLog(program);
  addServer(program);
  addErase(program);
  addReclaim(program);
  addBackup(program);
  addVerify(program);
  addDemo(program);
  return program;
}
