export { type GetOptions, type KeysOptions, type Store, store } from "./store.ts";
export type { TransactionBody, TransactionOptions } from "./transact.ts";
export type { CarriedRecord, Transaction } from "./transaction.ts";
