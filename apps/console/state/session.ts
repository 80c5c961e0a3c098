import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Result } from "../../../packages/wire/calls.ts";
import { hasCode, invalid } from "../../../packages/wire/errors.ts";
import { SERVICE_TOKEN_START } from "../../../packages/wire/names.ts";
import { forbidden } from "../../../packages/wire/rights.ts";
import { Api } from "./api.ts";

export interface Credentials {
  token: string;
  /** Absent for the admin. */
  tenant: string | undefined;
}

export interface ConsoleSession {
  api: Api;
  /** The only tenant that the token reaches. Absent for the admin. */
  ownTenant: string | undefined;
}

const STORAGE_KEY = "weftlog";

export const SessionContext = createContext<ConsoleSession | undefined>(undefined);

export function useSession(): ConsoleSession {
  return useContext(SessionContext)!;
}

/** Finds out whose token it is. It asks for `logs`, which works with no leader, when the console is needed most. */
export async function identify(token: string): Promise<Credentials> {
  if (!/^[!-~]+$/.test(token)) throw invalid("the token", "must be ASCII text without spaces");
  const api = new Api(token);
  try {
    await api.get("logs");
    return { token, tenant: undefined };
  } catch (error) {
    if (!hasCode(error, "forbidden")) throw error;
    if (token.startsWith(SERVICE_TOKEN_START))
      throw forbidden("this is a service token, which is for programs; sign in with the admin's token or a tenant's");
    const { tenants } = await api.get<Result<"tenant.list">>("tenants");
    return { token, tenant: tenants[0]!.name };
  }
}

/** Saves them for this tab only. If the browser forbids storage, the user just signs in again after a reload. */
export function saveCredentials(credentials: Credentials | undefined): void {
  try {
    if (credentials === undefined) sessionStorage.removeItem(STORAGE_KEY);
    else sessionStorage.setItem(STORAGE_KEY, JSON.stringify(credentials));
  } catch {}
}

export function loadCredentials(): Credentials | undefined {
  try {
    return (JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "null") as Credentials | null) ?? undefined;
  } catch {
    return undefined;
  }
}
