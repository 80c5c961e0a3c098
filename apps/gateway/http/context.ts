import type { Problem } from "../../../packages/wire/errors.ts";
import type { Service } from "../contract/service.ts";
import type { Scheduler } from "../fairness/event-loop-scheduler.ts";
import type { MemoryBudgets } from "../fairness/request-cost.ts";
import type { ConnectionLimit } from "./connection-limit.ts";
import type { LibraryClients } from "./library-clients.ts";
import type { OpenRequests } from "./open-requests.ts";
import type { WarmHandles } from "./warm-handles.ts";

/** What the routes of one server share. */
export interface HttpContext {
  service: Service;
  openRequests: OpenRequests;
  memory: MemoryBudgets;
  connections: ConnectionLimit;
  libraryClients: LibraryClients;
  warmHandles: WarmHandles;
  /** A function, since a cluster's gateway listens before its service has a scheduler. */
  scheduler: () => Scheduler;
  /** Returns what the client may be told of an error, and logs it if it is a bug or damage on the server. */
  report(error: unknown): Problem;
}
