import { cpSync, existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { ROOT } from "../../testbed/checkout.ts";
import { succeed } from "../../testbed/child.ts";
import { scratchDir } from "../../testbed/scratch.ts";

export const INSTALL_TIMEOUT_MS = 600_000;

/** A user's environment: none of this checkout's tools on PATH, and npm content with what it has cached. */
export const OUTSIDE = {
  PATH: process.env.PATH.split(delimiter)
    .filter((folder) => !folder.includes("node_modules"))
    .join(delimiter),
  NODE_ENV: undefined,
  NODE_PATH: undefined,
  npm_config_prefer_offline: "true",
  npm_config_audit: "false",
  npm_config_fund: "false",
};

/** A new git repository of the working tree as it stands, committed or not, without what git ignores. */
export async function scratchRepository() {
  const repository = scratchDir();
  const listing = await succeed("git", ["ls-files", "-z", "--cached", "--others", "--exclude-standard"], { cwd: ROOT });
  for (const path of listing.split("\0").filter((each) => each !== "" && existsSync(join(ROOT, each)))) {
    cpSync(join(ROOT, path), join(repository, path));
  }
  const author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"];
  const options = { cwd: repository, env: { GIT_CONFIG_GLOBAL: "/dev/null" } };
  for (const args of [["init"], ["add", "."], [...author, "commit", "-m", "Copy the working tree"]]) {
    await succeed("git", args, options);
  }
  return repository;
}
