/** This is a file of its own, so that checking a version does not load the NATS client. */
export const OLDEST_VERSION: string = "2.10.27";

/** Whether `text` holds a nats-server version, and it is recent enough to keep a durable metalog. */
export function isSupportedVersion(text: string): boolean {
  const version = /\d+\.\d+\.\d+/.exec(text)?.[0];
  return version !== undefined && version.localeCompare(OLDEST_VERSION, "en", { numeric: true }) >= 0;
}
