/** Applies the commands about the directory of tenants, which the first log keeps. They are part of the fold. */
import type { Address, Catalog, DirectoryRow } from "./catalog.ts";
import type { CommandOf, Effect } from "./commands.ts";
import { noSuchTenant } from "./refusals.ts";
import { keyOfId, keyOfName } from "./store/keys.ts";

export type DirectoryCommand = CommandOf<"register" | "unregister" | "alias" | "relocate">;

export function changeDirectory(catalog: Catalog, command: DirectoryCommand): Effect {
  const { name } = command;
  const existing = catalog.directory.get(keyOfName(name));
  switch (command.type) {
    case "register":
      return { entry: existing ?? put(catalog, { name, id: ++catalog.facts.lastTenant, log: command.log }) };
    case "unregister":
      if (existing?.id !== command.id) return {};
      for (const alias of existing.aliases ?? []) catalog.aliases.set(keyOfAddress(alias) + keyOfName(name), undefined);
      catalog.directory.set(keyOfName(name), undefined);
      return {};
    case "alias": {
      if (existing === undefined) return { problem: noSuchTenant(name) };
      const aliases = [...(existing.aliases ?? [])];
      for (const { log, id } of command.aliases) {
        const key = keyOfAddress({ log, id }) + keyOfName(name);
        if (catalog.aliases.get(key) === undefined) aliases.push({ log, id });
        catalog.aliases.set(key, { name });
      }
      return { entry: put(catalog, { ...existing, aliases }), newId: ++catalog.facts.lastTenant };
    }
    case "relocate":
      if (existing?.id === command.from) put(catalog, { ...existing, log: command.to.log, id: command.to.id });
      return {};
  }
}

/** The tenants whose tokens may name this address. Tenants that came from different clusters can share one. */
export function namesWithAlias(catalog: Catalog, address: Address): string[] {
  const names: string[] = [];
  catalog.aliases.scan(keyOfAddress(address), "", (_key, { name }) => names.push(name) > 0);
  return names;
}

function put(catalog: Catalog, row: DirectoryRow): DirectoryRow {
  catalog.directory.set(keyOfName(row.name), row);
  return row;
}

function keyOfAddress({ log, id }: Address): string {
  return keyOfId(log) + keyOfId(id);
}
