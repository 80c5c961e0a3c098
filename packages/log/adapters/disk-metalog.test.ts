import { expect } from "vitest";
import { metalogConformance } from "../../../test/conformance/metalog.ts";
import { defer } from "../../../test/support/cleanup.ts";
import { scratchDir } from "../../../test/support/scratch.ts";
import { DiskMetalog } from "./disk-metalog.ts";
import { LogFiles } from "./log-files.ts";

metalogConformance(async () => {
  const folder = scratchDir();
  const open = () => new LogFiles(folder, (error) => expect.unreachable(error.message));
  let files = open();
  defer(() => files.close());
  const metalog = new DiskMetalog(files.disk(0));
  const reopen = async () => {
    await files.close();
    files = open();
    return new DiskMetalog(files.disk(0));
  };
  return { metalog, rival: metalog, reopen };
});
