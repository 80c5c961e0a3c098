/** `weftlog/store`. Start at `store.ts`. `versions.ts` has what is stored, and `attempt.ts` the commit. */
export { type GetOptions, type KeysOptions, type Store, store } from "./store.ts";
export type { TransactionBody, TransactionOptions } from "./transact.ts";
export type { CarriedRecord, Transaction } from "./transaction.ts";
