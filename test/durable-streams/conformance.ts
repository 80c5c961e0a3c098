/** Runs the protocol's own suite, which is a package by its authors, against a server of ours. */
import { runConformanceTests } from "@durable-streams/server-conformance-tests";
import { beforeAll, describe, expect, test, vi } from "vitest";
import { connect } from "../../packages/sdk/index.ts";

/** Two tests wait one out. Others append during one, after up to half a second. */
export const LONG_POLL_FLAGS = ["--long-poll-ms", "3000"];
const TESTS_OUTSIDE_FORKS = 250;
/** Forks are not supported. Nor are webhook subscriptions, one of whose tests aims outside the machine. */
const UNSUPPORTED = /^(Fork - |Reserved subscription APIs)/;

/** Requests take turns among the `urls`. */
export function streamsConformance(name: string, start: () => Promise<{ urls: string[]; token: string }>) {
  // The suite uses the time only as a test's timeout.
  const options = { baseUrl: "", longPollTimeoutMs: 60_000, subscriptions: false };
  const suite = describe(name, () => {
    beforeAll(async () => {
      const { urls, token } = await start();
      options.baseUrl = `${urls[0]}/v1/tenants/acme/streams`;
      sendToken(urls, await tenantToken(urls, token));
    });
    runConformanceTests(options);
    const supported = suite.tasks.filter((task) => !UNSUPPORTED.test(task.name));
    suite.tasks.splice(0, Infinity, ...supported);
  });

  test(`${name}: no test outside forks is left out`, ({ task }) => {
    const count = (each) => each.tasks?.reduce((sum, inner) => sum + count(inner), 0) ?? 1;
    expect(count(task.file.tasks[0])).toBe(TESTS_OUTSIDE_FORKS);
  });
}

async function tenantToken(url: string[], token: string) {
  const admin = await connect({ url, token });
  try {
    await admin.tenant("acme").create();
    return (await admin.tenant("acme").tokens.create()).token;
  } finally {
    await admin.close();
  }
}

/** The suite knows nothing of tokens. */
function sendToken(urls: string[], token: string) {
  const plainFetch = fetch;
  let sent = 0;
  vi.stubGlobal("fetch", (target, init) => {
    const url = String(target);
    if (!url.startsWith(`${urls[0]}/`)) throw new Error(`${url} is not on the server under test`);
    const headers = new Headers(init?.headers);
    headers.set("authorization", `Bearer ${token}`);
    return plainFetch(url.replace(urls[0], urls[sent++ % urls.length]), { ...init, headers });
  });
}
