import { expect } from "vitest";
import { DiskSpace } from "../../packages/log/disk/disk-space.ts";
import { metalogConformance } from "../../test/conformance/metalog.ts";
import { defer } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { openLogFiles } from "../storage/lmdb/log-files.ts";
import { DiskMetalog } from "./disk-metalog.ts";

metalogConformance(async () => {
  const folder = scratchDir();
  const open = () =>
    openLogFiles(
      folder,
      { fail: (error) => expect.unreachable(error.message), damaged: ({ fault }) => expect.unreachable(fault) },
      new DiskSpace(folder),
    );
  let files = open();
  defer(() => files.close());
  const metalog = new DiskMetalog(files);
  const reopen = async () => {
    await files.close();
    files = open();
    return new DiskMetalog(files);
  };
  return { metalog, rival: metalog, reopen };
});
