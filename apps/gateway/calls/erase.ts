import { Type } from "typebox";
import type { Erased, Params, Selector } from "../../../packages/wire/calls.ts";
import { invalid } from "../../../packages/wire/errors.ts";
import { MAX_ERASED_SEQS } from "../../../packages/wire/limits.ts";
import { checkName } from "../../../packages/wire/names.ts";
import type { TenantContext } from "../auth/tenant-context.ts";
import { REPLIES } from "../contract/replies.ts";
import { OF_BOOK, OF_TENANT, optional, TEXT, whole } from "../contract/schemas.ts";
import { noteOf } from "../log/audit-notes.ts";
import { commandAsCaller, oneRemovalAtATime } from "../records/command-quota.ts";
import { BOOK_PATH, type CallDeclaration, may, route, TENANT_PATH } from "./call.ts";

const BY_NAME = { tag: optional(TEXT), key: optional(TEXT) };
const SEQS = optional(Type.Array(whole(1), { minItems: 1, maxItems: MAX_ERASED_SEQS }));

export const TENANT_ERASE: CallDeclaration<"tenant.erase"> = {
  params: { ...OF_TENANT, ...BY_NAME },
  needs(rights) {
    // Erasing only what a narrow token reaches would look like success, and leave the rest.
    rights.requireWhole("erase across the tenant");
    rights.require("manage");
  },
  routes: [
    route("POST", `${TENANT_PATH}/erase`, REPLIES.erased, "Erase the records with a tag or a key, in every book"),
  ],
  waitsForIndex: true,
  inTenant: erase,
};

export const BOOK_ERASE: CallDeclaration<"book.erase"> = {
  params: { ...OF_BOOK, ...BY_NAME, seqs: SEQS },
  needs: may("manage"),
  routes: [route("POST", `${BOOK_PATH}/erase`, REPLIES.erased, "Erase a book's records by tag, key or seq")],
  waitsForIndex: true,
  inTenant: erase,
};

async function erase(
  context: TenantContext,
  params: Params<"tenant.erase"> & Partial<Params<"book.erase">>,
): Promise<Erased> {
  const { log, vlog, tenant, rights, signal } = context;
  const { book, tag, key, seqs } = params;
  const by = kindOf(params, book === undefined ? ["tag", "key"] : ["tag", "key", "seqs"]);
  if (by !== "seqs") checkName("label", by, params[by]);
  // The first command has the event. It says what kind of name was erased, and not the name.
  const audits = [
    noteOf(rights.actor, book === undefined ? "tenant.erase" : "book.erase", book ?? tenant.name, { by }),
  ];
  let erased = 0;
  await oneRemovalAtATime(context, ["erase"], () =>
    vlog.erase(
      tenant,
      { book, tag, key, seqs },
      async (command) => {
        const effect = await commandAsCaller(context, { ...command, audit: audits.pop() });
        erased += effect.erased ?? 0;
      },
      signal,
    ),
  );
  await log.aux().sweep([tenant.id]);
  return { erased };
}

function kindOf(selector: Selector, kinds: (keyof Selector)[]): keyof Selector {
  const [given, second] = kinds.filter((kind) => selector[kind] !== undefined);
  if (given === undefined) throw invalid("tag", `or ${kinds.slice(1).join(" or ")} must say what to erase`);
  if (second !== undefined) throw invalid(second, `does not go with ${given}; erase by one at a time`);
  return given;
}
