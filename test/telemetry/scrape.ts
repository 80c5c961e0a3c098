import { expect } from "vitest";
import { run } from "../../testbed/child.ts";
import { programPath } from "../../testbed/programs.ts";

/** The text, once `promtool` has parsed it and found no fault in its names. */
export async function scrape(url: string, token: string) {
  const reply = await fetch(url, { headers: { authorization: `Bearer ${token}` } });
  const text = await reply.text();
  expect(reply.status, text).toBe(200);
  const { code, stderr } = await run(programPath("promtool"), ["check", "metrics"], { input: text });
  expect(code, stderr).toBe(0);
  return text;
}
