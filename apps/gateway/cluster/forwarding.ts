/** The protocol by which a gateway forwards requests, for a log that it does not index, to a gateway that does. */

import { opaque } from "../../../packages/log/messages.ts";
import type { Address, Host } from "../../../packages/log/ports.ts";
import type { Problem } from "../../../packages/wire/errors.ts";
import { type AdminRequestName, isAdminQuery } from "../log/admin-requests.ts";
import type { LogService } from "../log/log-service.ts";

/** The address of every gateway that forwards the log's requests. */
export const FORWARDERS: Address = "forwarders";

export type Method = Exclude<keyof LogService, "admin" | "lane" | "tail"> | AdminRequestName;

export type Forwarding =
  /** A gateway that indexes the log offers to answer for it, at the address `from`. */
  | { type: "offer"; from: Address }
  /** The sender awaits no answer to a change with an id below `floor`, so the relay may forget those answers. */
  | { type: "forward"; from: Address; id: number; floor: number; method: Method; values: unknown[] }
  | { type: "forwarded"; id: number; value?: unknown; problem?: Problem }
  /** The reply to a repeat of a request that is still being served, such as one that a quota holds back. */
  | { type: "serving"; id: number }
  | { type: "abort"; from: Address; id: number };

export type ForwardingOf<Type> = Extract<Forwarding, { type: Type }>;

export function sendForwarding(host: Host, to: Address, message: Forwarding): void {
  host.send(to, opaque(message, message.type === "forward" || message.type === "forwarded"));
}

/** Whether running it a second time does no harm. If so, the relay need not keep its answer for a repeat. */
export function isHarmless(method: Method): boolean {
  return method === "authenticate" || method === "read" || method === "claim" || isAdminQuery(method);
}
