import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type Browser, type BrowserContextOptions, chromium, type Page } from "playwright-core";
import { defer } from "../../testbed/cleanup.ts";
import { programPath, TOOLS } from "../../testbed/programs.ts";
import { scratchDir } from "../../testbed/scratch.ts";

/** The browser talks to nothing but the pages that it is given. */
const QUIET = [
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--disable-quic",
  "--disable-gpu",
  "--no-first-run",
  "--no-proxy-server",
];

/** It only ends a hang. */
const TIMEOUT_MS = 60_000;

/** Runs headless Chromium until the test ends; from `beforeAll`, until the file does. */
export async function startBrowser(): Promise<Browser> {
  const env = { ...process.env, ...fontSettings() };
  const browser = await chromium.launch({ executablePath: programPath("chromium"), args: QUIET, env });
  defer(() => browser.close());
  return browser;
}

/** A tab that shares no storage with any other. */
export async function openPage(browser: Browser, options: BrowserContextOptions = {}): Promise<Page> {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, locale: "en-US", ...options });
  defer(() => context.close());
  context.setDefaultTimeout(TIMEOUT_MS);
  return context.newPage();
}

/** Text has no size without a font, so a machine with none is shown those that were unpacked with Chromium. */
function fontSettings(): Record<string, string> {
  if (existsSync("/etc/fonts/fonts.conf")) return {};
  const folder = scratchDir();
  const fonts = join(TOOLS, "debian/chromium/usr/share/fonts");
  writeFileSync(
    join(folder, "fonts.conf"),
    `<fontconfig><dir>${fonts}</dir><cachedir>${folder}</cachedir></fontconfig>`,
  );
  return { FONTCONFIG_FILE: join(folder, "fonts.conf") };
}
