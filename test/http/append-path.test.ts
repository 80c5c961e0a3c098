import { afterEach, expect, test, vi } from "vitest";
import { Writer } from "../../packages/vlog/write/writer.ts";
import { startGateway } from "./gateway.ts";

const MOST_FILES = 6;

afterEach(() => void vi.restoreAllMocks());

/** The gateway's files on the call stack, async frames included, from the outermost in, without their endings. */
function gatewayFilesOnStack(): string[] {
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = 1000;
  const { stack = "" } = new Error();
  Error.stackTraceLimit = stackTraceLimit;
  return [...new Set(stack.match(/apps\/gateway\/[\w/.-]+(?=\.[jt]s)/g)?.toReversed())];
}

test.each(["a tenant", "the admin"])(
  `an HTTP append by %s passes at most ${MOST_FILES} files of the gateway on its way to the writer`,
  async (caller) => {
    const gateway = await startGateway();
    const tenant = await gateway.tenant();
    const token = caller === "the admin" ? gateway.admin : (await tenant.token()).token;
    const paths: string[][] = [];
    const submit = Reflect.get(Writer.prototype, "submit");
    vi.spyOn(Writer.prototype, "submit").mockImplementation(function (this: Writer, submission) {
      if (submission.isData) paths.push(gatewayFilesOnStack());
      submit.call(this, submission);
    });

    const reply = await gateway.ask("POST", tenant.records, { token, body: { records: [{ data: 1 }] } });

    expect(reply.status).toBe(200);
    expect(paths).toHaveLength(1);
    const files = paths[0]!;
    const shown = `the files on the stack:\n${files.join("\n")}\n`;
    // A stack that had lost its outer frames would pass the bound without showing anything.
    expect(files, shown).toContain("apps/gateway/http/routes/records");
    expect(files.length, shown).toBeLessThanOrEqual(MOST_FILES);
  },
);
