import { handled, linkedAbort } from "../../primitives/abort.ts";
import { MAX_PAGE_RECORDS } from "../../wire/limits.ts";
import type { Page } from "../../wire/page.ts";
import { continued, type ReadRequest } from "../../wire/requests.ts";
import type { ReadOptions } from "../model/options.ts";
import type { Session } from "../session/session.ts";

/**
 * The pages of a read that does not follow. It ends at the first page's position, so that writers cannot keep it going.
 * A consumer that asks for a second page probably wants all, so from then on the next page is prefetched.
 */
export async function* pagesToEnd(
  session: Session,
  first: ReadRequest,
  options: ReadOptions,
): AsyncGenerator<Page, void> {
  let request = first;
  let left = options.limit ?? Infinity;
  let asking: AbortController | undefined;

  function askAfter(page: Page): Promise<Page> {
    if (page.backward) request = { ...request, before: page.cursor };
    else request = { ...continued(request, page), before: Math.min(request.before ?? Infinity, page.position + 1) };
    const { controller, release } = linkedAbort(options.signal);
    const consistency = { signal: controller.signal, position: page.position };
    asking = controller;
    return handled(session.read({ ...request, limit: Math.min(left, MAX_PAGE_RECORDS) }, consistency).finally(release));
  }

  let page = await session.read({ ...request, limit: Math.min(left, MAX_PAGE_RECORDS) }, options);
  try {
    for (;;) {
      left -= page.count;
      const isLast = !page.more || left <= 0;
      const ahead = isLast || asking === undefined ? undefined : askAfter(page);
      if (ahead !== undefined) await requestsSent();
      yield page;
      if (isLast) return;
      page = await (ahead ?? askAfter(page));
    }
  } finally {
    asking?.abort();
  }
}

/** In Node, requests are written on `nextTick`, which never comes while the consumer only awaits settled promises. */
function requestsSent(): Promise<void> | undefined {
  const node = (globalThis as { process?: { nextTick?(task: () => void): void } }).process;
  return node?.nextTick && new Promise((resolve) => node.nextTick!(resolve));
}
