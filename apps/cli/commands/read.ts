import { type Command, InvalidArgumentError, Option } from "commander";
import type {
  Client,
  LogRecord,
  Partition,
  ReadOptions,
  Tenant,
  TenantLogRecord,
} from "../../../packages/sdk/index.ts";
import { MAX_PARTITIONS } from "../../../packages/wire/limits.ts";
import { integer, repeated, time } from "../options/arguments.ts";
import { clientCommand, type ClientFlags, connected } from "../options/client-command.ts";
import { UsageError } from "../terminal/failure.ts";
import { print } from "../terminal/output.ts";

/** The flags that have the name and meaning of one of the SDK's options. */
type SelectionFlag =
  | "tag"
  | "key"
  | "after"
  | "before"
  | "since"
  | "limit"
  | "partition"
  | "shard"
  | "onTrimmed"
  | "follow";

interface Options extends ClientFlags, Pick<ReadOptions, SelectionFlag> {
  tenant?: string;
  allTenants?: boolean;
  tenantPrefix?: string;
  log?: string;
  partitionBy?: "key" | "tenant";
  book?: string;
  backward?: boolean;
  dataOnly?: boolean;
}

type RecordSource = Pick<Tenant, "pages">;

const HELP = `
Examples:
  weftlog read --tenant acme --book orders --tag order:7
  weftlog read --tenant acme --book orders --key customer:3 --backward
  weftlog read --tenant acme --since 15m --follow
  weftlog read --tenant acme --book orders --backward --limit 10 --data-only
  weftlog read --all-tenants --book usage --partition 0/4 --partition-by tenant --follow`;

export function addRead(program: Command): void {
  clientCommand(program, "read", "print records as JSON Lines")
    .option("--tenant <name>", "the tenant")
    .addOption(acrossOption("--all-tenants", "every tenant of a log, in the log's order"))
    .addOption(acrossOption("--tenant-prefix <text>", "only the tenants whose names start with this"))
    .addOption(acrossOption("--log <name>", "the log, if the cluster has several"))
    .option("--book <name>", "the book (default: all of the tenant's)")
    .option("--tag <tag>", "only records with this tag; repeat it for any of several", repeated)
    .option("--key <key>", "only records with this key")
    .option("--after <seq>", "start past this seq", integer(0))
    .option("--before <seq>", "stop short of this seq", integer(0))
    .option("--since <time>", "start at a time, or a duration ago such as 15m", time("ago"))
    .option("--limit <count>", "at most this many records", integer(1))
    .option("--partition <i/n>", "only partition I of N, from 0", partitionOf)
    .addOption(
      acrossOption("--partition-by <what>", "what the partitions divide (default: key)").choices(["key", "tenant"]),
    )
    .option("--shard <name>", "only records on this shard; may be repeated", repeated)
    .addOption(new Option("--on-trimmed <action>", "where the start was trimmed away").choices(["fail", "skip"]))
    .addOption(new Option("--backward", "newest first").conflicts("follow"))
    .option("-f, --follow", "keep printing records as they arrive")
    .option("--data-only", "print only each record's data")
    .addHelpText("after", HELP)
    .hook("preAction", (command) => checkOptions(command.opts()))
    .action(connected(read));
}

function acrossOption(flags: string, description: string): Option {
  return new Option(flags, description).conflicts("tenant");
}

function checkOptions({ tenant, allTenants, partition, partitionBy }: Options): void {
  if (tenant === undefined && !allTenants) throw new UsageError("give --tenant <name>, or --all-tenants.");
  if (partitionBy !== undefined && partition === undefined) throw new UsageError("--partition-by needs --partition.");
}

function partitionOf(text: string): Partition {
  const [index, of] = (/^(\d+)\/(\d+)$/.exec(text) ?? []).slice(1).map(Number);
  if (index !== undefined && of !== undefined && index < of && of <= MAX_PARTITIONS) return { index, of };
  throw new InvalidArgumentError(`It must be I/N, such as 0/4, with I below N and N at most ${MAX_PARTITIONS}.`);
}

async function read(client: Client, options: Options): Promise<void> {
  const { book, tag, key, after, before, since, limit, shard, onTrimmed, follow, tenant, log } = options;
  const partition = options.partition && { ...options.partition, by: options.partitionBy };
  const direction = options.backward ? "backward" : "forward";
  const selection: ReadOptions = {
    tag,
    key,
    after,
    before,
    since,
    limit,
    partition,
    shard,
    onTrimmed,
    follow,
    direction,
  };
  const source: RecordSource & { book(name: string): RecordSource } =
    tenant === undefined ? client.allTenants({ prefix: options.tenantPrefix, log }) : client.tenant(tenant);
  for await (const { records } of (book === undefined ? source : source.book(book)).pages(selection)) {
    if (records.length > 0) await print(records.map(options.dataOnly ? dataText : recordText).join("\n"));
  }
}

function recordText(record: LogRecord & Partial<TenantLogRecord>): string {
  const { seq, time, tenant, imported, book, tags, key, headers } = record;
  const head = JSON.stringify({ seq, time, tenant, imported, book, tags, key, headers }).slice(0, -1);
  return `${head},"${record.binary ? "dataBase64" : "data"}":${dataText(record)}}`;
}

/** A record's data on one line. In JSON a raw line break or tab can only be white space, so a space can replace it. */
function dataText({ raw, binary }: LogRecord): string {
  const bytes = Buffer.from(raw.buffer, raw.byteOffset, raw.length);
  if (binary) return `"${bytes.toString("base64")}"`;
  return bytes.toString().replace(process.stdout.isTTY ? /[\r\n\t]/g : /[\r\n]/g, " ");
}
