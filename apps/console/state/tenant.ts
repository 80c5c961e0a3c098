import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { TenantInfo } from "../../../packages/wire/calls.ts";

export const TenantContext = createContext<TenantInfo | undefined>(undefined);

/** For a view that is one of a tenant's tabs. */
export function useTenant(): TenantInfo {
  return useContext(TenantContext)!;
}
