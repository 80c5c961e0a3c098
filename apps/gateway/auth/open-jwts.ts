import type { Logger } from "../../../packages/log/runtime/driver.ts";
import type { Lifetime } from "../../../packages/log/runtime/lifetime.ts";
import type { Jwts, JwtSettings } from "./jwts.ts";

/** A server that takes no JWTs does not load `jose`. */
export async function openJwts(
  life: Lifetime,
  settings: JwtSettings | undefined,
  logger: Logger,
): Promise<Jwts | undefined> {
  if (settings === undefined) return undefined;
  const jwts = await (await import("./jwts.ts")).Jwts.open(settings, logger);
  life.onHalt(() => jwts.close());
  return jwts;
}
