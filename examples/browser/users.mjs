// Signs users in, and gives each a short-lived JWT that reads only their own records of one shared book.
import { randomUUID } from "node:crypto";
import { json } from "node:stream/consumers";
import { exportJWK, generateKeyPair, SignJWT } from "jose";

const JWT_SECONDS = Number(process.env.JWT_SECONDS ?? 30);
const AUDIENCE = "weftlog";

// A real app keeps its key across restarts. This one is new at each start, and the gateway fetches it when it first meets it.
const { privateKey, publicKey } = await generateKeyPair("ES256");
const header = { alg: "ES256", kid: randomUUID() };
const keySet = { keys: [{ ...(await exportJWK(publicKey)), ...header }] };

/** Users' names, by the secret in their cookie. */
const sessions = new Map();

/** `url` is the gateway's, and `origin` gives this app's. */
export async function userRoutes(tenant, url, origin) {
  const inbox = tenant.book("inbox");
  await inbox.create();

  const signJwt = (name) =>
    new SignJWT({ weftlog: { tenant: tenant.name, scopes: ["read"], books: [inbox.name], tags: [`user:${name}`] } })
      .setProtectedHeader(header)
      .setIssuer(origin())
      .setAudience(AUDIENCE)
      .setSubject(name)
      .setExpirationTime(Math.ceil(Date.now() / 1000) + JWT_SECONDS)
      .sign(privateKey);

  return {
    "GET /jwks.json": () => reply(keySet),

    "GET /session": (request) => {
      const flags = `--jwt-jwks ${origin()}/jwks.json --jwt-issuer ${origin()} --jwt-audience ${AUDIENCE}`;
      return reply({ name: sessions.get(secretOf(request)), url, flags });
    },

    "POST /sign-in": async (request, response) => {
      // This demo believes any name. A real app checks a password here.
      const name = checkName((await json(request)).name);
      const secret = randomUUID();
      sessions.set(secret, name);
      response.setHeader("Set-Cookie", `inbox_session=${secret}; HttpOnly; SameSite=Strict`);
      return reply({});
    },

    // The JWTs that were given out stay valid until they expire, which is why they are short.
    "POST /sign-out": (request) => reply(sessions.delete(secretOf(request))),

    "POST /jwt": async (request) => reply({ jwt: await signJwt(userOf(request)) }),

    // Only this server appends, so no user can forge `from`.
    "POST /send": async (request) => {
      const from = userOf(request);
      const { to, text } = await json(request);
      await inbox.append({ tags: [`user:${checkName(to)}`], data: { from, text } });
      return reply({});
    },
  };
}

function secretOf(request) {
  return /(?:^|; )inbox_session=([\w-]+)/.exec(request.headers.cookie ?? "")?.[1];
}

function userOf(request) {
  return sessions.get(secretOf(request)) ?? refuse(401, "You are signed out. Reload the page to sign in.");
}

function checkName(name) {
  const isValid = typeof name === "string" && /^\w{1,32}$/.test(name);
  if (!isValid) refuse(400, "A name is 1 to 32 of the characters A-Z, a-z, 0-9 and _.");
  return name;
}

function reply(value) {
  return ["application/json", JSON.stringify(value)];
}

function refuse(status, message) {
  throw Object.assign(new Error(message), { status });
}
