import type { CallName } from "../../../packages/wire/calls.ts";
import { invalid } from "../../../packages/wire/errors.ts";
import type { CallRequest } from "../contract/service.ts";
import { validateFields } from "../contract/validation.ts";
import { ACTIVITY_CALLS } from "./activity.ts";
import { ALL_TENANTS_CALLS } from "./all-tenants.ts";
import { AUDIT_CALLS } from "./audit.ts";
import { BACKUP_CALLS } from "./backup.ts";
import { BOOK_CALLS } from "./books.ts";
import type { CallDeclaration } from "./call.ts";
import { CLUSTER_CALLS } from "./cluster.ts";
import { DEFAULTS_CALLS } from "./defaults.ts";
import { SERVICE_TOKEN_CALLS } from "./service-tokens.ts";
import { TENANT_CALLS } from "./tenants.ts";
import { TOKEN_CALLS } from "./tokens.ts";
import { TRANSFER_CALLS } from "./transfer.ts";

/** Every call. One that is added to `packages/wire/calls.ts` does not compile until it is declared in one of these. */
export const CALLS: { [Name in CallName]: CallDeclaration<Name> } = {
  ...CLUSTER_CALLS,
  ...BACKUP_CALLS,
  ...DEFAULTS_CALLS,
  ...TENANT_CALLS,
  ...ACTIVITY_CALLS,
  ...ALL_TENANTS_CALLS,
  ...BOOK_CALLS,
  ...TOKEN_CALLS,
  ...SERVICE_TOKEN_CALLS,
  ...AUDIT_CALLS,
  ...TRANSFER_CALLS,
};

/** For code that handles any call, and so cannot know the types of one. */
export function callNamed(name: CallName): CallDeclaration<CallName> {
  return CALLS[name] as CallDeclaration<CallName>;
}

export function checkCall(name: unknown, params: unknown, traceparent?: unknown): CallRequest {
  if (typeof name !== "string" || !Object.hasOwn(CALLS, name)) throw invalid("name", "is not a known call");
  validateFields(CALLS[name as CallName].params, params, "params");
  return { name, params, traceparent: typeof traceparent === "string" ? traceparent : undefined } as CallRequest;
}
