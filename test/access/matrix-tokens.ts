/** The kinds of token, each with the words by which the table names it and the markers that it may see. */
import type { Issuer } from "../../testbed/issuer.ts";
import type { Gateway } from "../http/gateway.ts";
import { dial } from "../http/raw-socket.ts";
import { OWN_BOOKS } from "./matrix-fixtures.ts";

export interface Kind {
  name: string;
  is: string[];
  sees: string[];
  token: string | undefined;
  /** Absent if the token gets no welcome, or stands in a URL. */
  socket: Awaited<ReturnType<typeof dial>> | undefined;
}

const BOOKS = "acme user-12 user-1 user-123";
const RECORDS = `${BOOKS} ann bob library`;
const TENANT = `${RECORDS} wide`;
const ALL = `${TENANT} rival system`;
const ONE_BOOK = "acme user-12 ann bob library";
const ANN = `${BOOKS} ann`;
const RIVAL = "rival user-12";

export async function makeKinds(gateway: Gateway, issuer: Issuer): Promise<Kind[]> {
  const paths = new Map<string, string>();
  const maker = (path: string, defaults?: object) => async (settings?: object) => {
    const { id, token } = await gateway.must("POST", path, { ...defaults, ...settings });
    paths.set(token, `${path}/${id}`);
    return token as string;
  };
  const stored = maker("/v1/tenants/acme/tokens");
  const service = maker("/v1/tokens", { tenantPrefix: "acme" });
  const admin = maker("/v1/tokens", { admin: true });
  const jwt = (claim?: object, payload?: { exp: number }) =>
    issuer.sign({ tenant: "acme", scopes: ["read", "append", "consume", "manage"], ...claim }, payload);
  const [books, tags, readOnly] = [{ books: OWN_BOOKS }, { tags: ["ann"] }, { scopes: ["read"] }];
  const past = { name: "expired", expiresAt: new Date(Date.now() - 1000).toISOString() };

  const kinds: [name: string, is: string, sees: string, token: string | Promise<string> | undefined][] = [
    ["no token", "invalid", "", undefined],
    ["malformed", "invalid", "", "nonsense"],
    ["wrong secret", "invalid", "", stored().then((token) => token.slice(0, -48) + "0".repeat(48))],
    ["expired", "invalid", "", stored(past)],
    ["expired JWT", "invalid", "", jwt({}, { exp: Math.floor(Date.now() / 1000) - 1 })],
    ["revoked", "invalid revoked", "", stored()],
    ["revoked service", "invalid revoked", "", service()],
    ["revoked admin", "invalid revoked", "", admin()],

    ["first admin", "valid admin whole", ALL, gateway.admin],
    ["named admin", "valid admin whole", ALL, admin({ name: "secret-system" })],
    ["service", "valid service whole", TENANT, service()],
    ["service to read", "valid service read", RECORDS, service(readOnly)],
    ["service with books", "valid service books", ONE_BOOK, service(books)],
    ["service with tags", "valid service tags", ANN, service(tags)],
    ["service of other tenants", "valid service outsider", RIVAL, service({ tenantPrefix: "rival" })],

    ["all scopes", "valid whole", TENANT, stored()],
    ["read", "valid read", RECORDS, stored(readOnly)],
    ["append", "valid append", "acme", stored({ scopes: ["append"] })],
    ["read and append", "valid read append worker", RECORDS, stored({ scopes: ["read", "append"] })],
    ["consume", "valid consume", RECORDS, stored({ scopes: ["consume"] })],
    ["manage", "valid manage", `${BOOKS} wide`, stored({ scopes: ["manage"] })],
    ["prefix", "valid books prefix", `${ONE_BOOK} user-123`, stored({ bookPrefix: "user-12" })],
    ["other prefix", "valid otherBooks otherPrefix", "acme user-123 ann bob", stored({ bookPrefix: "user-123" })],
    ["books", "valid books", ONE_BOOK, stored(books)],
    ["other books", "valid otherBooks", "acme user-1 ann bob", stored({ books: ["user-1"] })],
    ["tags", "valid tags", ANN, stored(tags)],
    ["other tenant", "valid outsider", RIVAL, maker("/v1/tenants/rival/tokens")()],

    ["JWT", "valid whole", TENANT, jwt()],
    ["JWT to read", "valid read", RECORDS, jwt(readOnly)],
    ["JWT with books", "valid books", ONE_BOOK, jwt(books)],
    ["JWT with tags", "valid tags", ANN, jwt(tags)],
    ["JWT of other tenant", "valid outsider", RIVAL, jwt({ tenant: "rival" })],

    ["read, in the URL", "inUrl valid read", RECORDS, stored(readOnly)],
    ["JWT to read, in the URL", "inUrl valid read", RECORDS, jwt(readOnly)],
    ["all scopes, in the URL", "inUrl", "", stored()],
    ["first admin, in the URL", "inUrl", "", gateway.admin],
  ];
  return Promise.all(
    kinds.map(async ([name, words, sees, making]) => {
      const [token, is] = [await making, words.split(" ")];
      const isWelcome = is.includes("revoked") || is[0] === "valid";
      const socket = isWelcome ? await dial(gateway.url, token) : undefined;
      // Revoked only after it has been used, so that its socket and the gateway's caches still know it.
      if (is.includes("revoked")) {
        await gateway.ask("GET", "/v1/tenants/acme", { token });
        await gateway.must("DELETE", paths.get(token!)!);
      }
      return { name, is, sees: sees.split(" "), token, socket };
    }),
  );
}
