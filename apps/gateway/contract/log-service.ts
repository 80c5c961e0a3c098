import type { LeaderRequest } from "../../../packages/log/messages.ts";
import type { DirectoryRow } from "../../../packages/vlog/index/catalog.ts";
import type { Answer, CallName, ListOptions, Quota, Result } from "../../../packages/wire/calls.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, ReadRequest, Verdict } from "../../../packages/wire/requests.ts";
import type { CopyCallName } from "../log/backup-reads.ts";
import type { CallOptions, CallRequest, Claim, Identity } from "./service.ts";

/** A tenant's token, which names its tenant; or the admin, with the tenant's id from the directory. */
export type Principal = { token: string } | { adminOf: number };

/** The calls that one tenant's log answers. */
export type TenantCallName = Extract<CallName, `${"book" | "token" | "tenant" | "export" | "import"}.${string}`> &
  Exclude<CallName, "tenant.list">;

/** What a gateway asks of one log. Arguments and results are plain data, so that another gateway can answer. */
export interface LogService {
  authenticate(token: string): Promise<Identity>;
  call(caller: Principal, request: CallRequest<TenantCallName>, options?: CallOptions): Promise<Answer>;
  append(caller: Principal, request: AppendRequest, patience?: AbortSignal): Promise<Verdict>;
  claim(caller: Principal, claim: Claim, signal?: AbortSignal): Promise<void>;
  read(caller: Principal, request: ReadRequest, signal?: AbortSignal): Promise<Page>;
  /** Resolves with the leader's result, once the index includes what the petition changed. */
  petition(petition: LeaderRequest): Promise<unknown>;

  /** Has every index erase what is dead, and resolves with the seq of that command. */
  askErasure(): Promise<number>;
  confirmClock(ignore: boolean): Promise<void>;
  clearAux(): Promise<void>;
  /** Each log has a copy, since verdicts depend on it. */
  defaultQuota(): Promise<Quota>;
  setDefaultQuota(quota: Quota): Promise<void>;
  copy(request: CallRequest<CopyCallName>): Promise<Result<CopyCallName>>;

  /** The cluster's id and its logs' names, which only the first log has. Unless `current`, some may be missing. */
  describe(current: boolean): Promise<{ cluster: string; names: string[] }>;
  /** The directory, which only the first log has. Unless `current`, a row may be out of date. */
  lookUp(name: string, current: boolean): Promise<DirectoryRow | undefined>;
  listDirectory(options: ListOptions): Promise<{ rows: DirectoryRow[]; next?: string }>;
  /** Resolves with the name's row, new or not. */
  register(name: string, log: number): Promise<DirectoryRow>;
  unregister(row: DirectoryRow): Promise<void>;
}
