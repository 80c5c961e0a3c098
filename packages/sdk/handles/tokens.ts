import type {
  RevokeOptions,
  ServiceTokenInfo,
  ServiceTokenSettings,
  TokenInfo,
  TokenSettings,
} from "../../wire/calls.ts";
import { checkFields } from "../internal/checks.ts";
import { type Abortable, type ListOptions, signalOf } from "../model/options.ts";
import type { Session } from "../session/session.ts";
import { listAll } from "./lists.ts";

const TOKEN_FIELDS = ["name", "scopes", "bookPrefix", "books", "tags", "expiresAt", "signal"];

/** The tokens of one tenant. */
export class Tokens {
  private readonly session: Session;
  private readonly tenant: string;

  constructor(session: Session, tenant: string) {
    this.session = session;
    this.tenant = tenant;
  }

  /** The result has the secret, `token`, which cannot be read again later. */
  async create(options: TokenSettings & Abortable = {}): Promise<TokenInfo & { token: string }> {
    checkFields("options", options, TOKEN_FIELDS);
    const { signal, ...settings } = options;
    return this.session.call("token.create", { ...settings, tenant: this.tenant }, signal);
  }

  async get(id: string, options: Abortable = {}): Promise<TokenInfo> {
    return this.session.call("token.get", { tenant: this.tenant, id }, signalOf(options));
  }

  async *list(options: Omit<ListOptions, "prefix"> = {}): AsyncGenerator<TokenInfo, void> {
    checkFields("options", options, ["after", "limit", "signal"]);
    yield* listAll(options, async (range) => {
      const { tokens, next } = await this.session.call("token.list", { ...range, tenant: this.tenant }, options.signal);
      return { items: tokens, next };
    });
  }

  /** Revokes the token, and ends its subscriptions. */
  async delete(id: string, options: RevokeOptions & Abortable = {}): Promise<void> {
    checkFields("options", options, ["cascade", "signal"]);
    await this.session.call("token.delete", { tenant: this.tenant, id, cascade: options.cascade }, options.signal);
  }
}

/** The service tokens and the named admin tokens, which reach many tenants. For the admin. */
export class ServiceTokens {
  private readonly session: Session;

  constructor(session: Session) {
    this.session = session;
  }

  /** The result has the secret, `token`, which cannot be read again later. */
  async create(options: ServiceTokenSettings & Abortable = {}): Promise<ServiceTokenInfo & { token: string }> {
    checkFields("options", options, [...TOKEN_FIELDS, "tenantPrefix", "admin"]);
    const { signal, ...settings } = options;
    return this.session.call("serviceToken.create", settings, signal);
  }

  async get(id: string, options: Abortable = {}): Promise<ServiceTokenInfo> {
    return this.session.call("serviceToken.get", { id }, signalOf(options));
  }

  async *list(options: Omit<ListOptions, "prefix"> = {}): AsyncGenerator<ServiceTokenInfo, void> {
    checkFields("options", options, ["after", "limit", "signal"]);
    yield* listAll(options, async (range) => {
      const { tokens, next } = await this.session.call("serviceToken.list", range, options.signal);
      return { items: tokens, next };
    });
  }

  /** Lets the tokens that came from a backup work again, the tenants' too. */
  async resume(options: Abortable = {}): Promise<void> {
    await this.session.call("serviceToken.resume", {}, signalOf(options));
  }

  /** Revokes the token on every log, and ends its subscriptions. */
  async delete(id: string, options: RevokeOptions & Abortable = {}): Promise<void> {
    checkFields("options", options, ["cascade", "signal"]);
    await this.session.call("serviceToken.delete", { id, cascade: options.cascade }, options.signal);
  }
}
