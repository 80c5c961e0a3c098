import { randomBytes } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { writeDurably } from "../../../packages/log/disk/data-directory.ts";

/** The admin token kept in a data directory, made at first use. */
export function keptAdminToken(directory: string): string {
  const file = join(directory, "admin-token");
  if (!existsSync(file)) writeDurably(file, `wl_admin_${randomBytes(24).toString("hex")}\n`);
  const token = readFileSync(file, "utf8").trim();
  if (token === "") throw new Error(`${file} is empty. Remove it, and a new admin token is made.`);
  return token;
}
