import { type ComponentChildren, createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Access, Result } from "../../../packages/wire/calls.ts";
import { hasCode, invalid } from "../../../packages/wire/errors.ts";
import { SERVICE_TOKEN_START } from "../../../packages/wire/names.ts";
import { type Action, forbidden, Rights } from "../../../packages/wire/rights.ts";
import { Api, path } from "./api.ts";

export interface Credentials {
  token: string;
  /** Absent for the admin. */
  own?: Access & { tenant: string };
}

/** What a token may do. Views leave out what it may not; the server is what enforces it. */
export class Permissions {
  /** The only tenant that the token reaches. Absent for the admin. */
  readonly ownTenant: string | undefined;
  readonly isAdmin: boolean;
  readonly access: Access;
  private readonly rights: Rights;

  constructor({ own }: Credentials) {
    this.rights = own === undefined ? Rights.ADMIN : new Rights(own);
    this.ownTenant = own?.tenant;
    this.isAdmin = this.rights.isAdmin;
    this.access = this.rights.access;
  }

  /** With no book, only the token's scopes count. */
  to(action: Action, book?: string): boolean {
    return this.rights.refusal(action, book) === undefined;
  }

  /** Whether it may do this to every record of every book, as whatever covers the whole tenant requires. */
  toAll(action: Action): boolean {
    return this.rights.isWhole && this.to(action);
  }

  /** Whether it may read or trim by this tag. */
  nameTag(tag: string): boolean {
    return this.rights.refusalOfTag(tag) === undefined;
  }

  /** Groups, queues and functions are kept in hidden books, and a token with tags reaches none of those. */
  get seeWork(): boolean {
    return this.to("read") && this.access.tags === undefined;
  }
}

export interface ConsoleSession {
  api: Api;
  may: Permissions;
  /** Shows a notice that outlives the row, or the view, from which an action was taken. A passing one goes by itself. */
  notify: (notice: ComponentChildren, kind?: "passing") => void;
}

const STORAGE_KEY = "weftlog.credentials";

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
    return { token };
  } catch (error) {
    if (!hasCode(error, "forbidden")) throw error;
    if (token.startsWith(SERVICE_TOKEN_START))
      throw forbidden("this is a service token, which is for programs; sign in with an admin token or a tenant's");
    const { tenants } = await api.get<Result<"tenant.list">>("tenants");
    const tenant = tenants[0]!.name;
    return { token, own: { tenant, ...(await api.get<Access>(path`tenants/${tenant}/access`)) } };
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
