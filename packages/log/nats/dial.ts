import { readFileSync } from "node:fs";
import { checkServerIdentity, createSecureContext, type PeerCertificate } from "node:tls";
import {
  type Authenticator,
  AuthorizationError,
  connect,
  credsAuthenticator,
  InvalidArgumentError,
  type NatsConnection,
  type NodeConnectionOptions,
  TimeoutError,
  UserAuthenticationExpiredError,
} from "@nats-io/transport-node";
import { type NatsOptions, NatsRefusal } from "./options.ts";
import { keepTrying, natsReason } from "./retry.ts";

const STAY_CONNECTED: NodeConnectionOptions = {
  maxReconnectAttempts: -1,
  ignoreAuthErrorAbort: true,
  reconnectTimeWait: 100,
  reconnectJitter: 50,
  reconnectJitterTLS: 50,
  timeout: 3000,
  pingInterval: 1000,
  maxPingOut: 2,
  noAsyncTraces: true,
};

/**
 * Waits for a server to answer. Credentials or certificates that do not work are refused at once. Their files are read
 * again for each reconnection, so they can be renewed under a running process.
 */
export function dial(options: NatsOptions, name: string): Promise<NatsConnection> {
  const settings = { ...settingsFor(options), name };
  return keepTrying("waiting for NATS", options, async () => {
    try {
      return await connect(settings);
    } catch (error) {
      throw explain(error, `NATS at ${String(settings.servers)}`, settings.tls !== undefined);
    }
  });
}

/** Gives the reason why a new connection fails now, if it does. */
export async function tryToConnect(options: NatsOptions): Promise<Error | undefined> {
  try {
    const connection = await connect({ ...settingsFor(options), reconnect: false });
    await connection.close();
    return undefined;
  } catch (error) {
    return error instanceof NatsRefusal ? error : explain(error, "NATS", options.tls !== undefined);
  }
}

function settingsFor(options: NatsOptions): NodeConnectionOptions {
  const urls = options.servers.map(parseServer);
  const servers = urls.map(({ host }) => host);
  return { ...STAY_CONNECTED, servers, ...credentials(options, urls), ...encryption(options, urls) };
}

function explain(error: unknown, where: string, usesTls: boolean): Error {
  const reason = natsReason(error);
  if (error instanceof AuthorizationError || error instanceof UserAuthenticationExpiredError) {
    // An authorization timeout only means that the server is slow, so it is retried.
    if (!/timeout/i.test(reason)) return new NatsRefusal(`${where} refused the credentials (${reason})`);
  }
  const code = (error as NodeJS.ErrnoException | undefined)?.code ?? "";
  // A TLS alert is the server's objection to this client. The code is used, since OpenSSL's message varies.
  const alert = /_ALERT_(\w+)$/.exec(code)?.[1]?.toLowerCase().replaceAll("_", " ");
  if (alert !== undefined)
    return new NatsRefusal(`TLS with ${where} failed: it refused this client's certificate or settings (${alert})`);
  if (/CERT|SSL|TLS|SIGNATURE/.test(code) || (error instanceof InvalidArgumentError && reason.includes("tls"))) {
    return new NatsRefusal(`TLS with ${where} failed: ${reason}`);
  }
  if (/does not support 'tls'/.test(reason)) return new NatsRefusal(`TLS with ${where} failed: it offers none`);
  // A server rejects a client's certificate after the handshake, and the client may see only what follows.
  const isCutShort = error instanceof TimeoutError || code === "ECONNRESET" || code === "EPIPE";
  const hint = usesTls && isCutShort ? "; it may want a client certificate, or another one" : "";
  return new Error(`${where}: ${reason}${hint}`);
}

function parseServer(text: string, index: number): URL {
  const full = text.includes("://") ? text : `nats://${text}`;
  const url = URL.canParse(full) ? new URL(full) : undefined;
  if (url?.hostname && ["nats:", "tls:"].includes(url.protocol)) return url;
  // The text may hold a password, so it is not repeated.
  throw new NatsRefusal(`NATS server ${index + 1} must look like nats://HOST:PORT or tls://HOST:PORT`);
}

function credentials({ creds, user, password, token }: NatsOptions, urls: URL[]): NodeConnectionOptions {
  if ([creds, user, token].filter((given) => given !== undefined).length > 1) {
    throw new NatsRefusal("give NATS only one of a credentials file, a user and a token");
  }
  if (password !== undefined && user === undefined) throw new NatsRefusal("a NATS password needs a user");
  if (creds !== undefined) return { authenticator: rereadingAuthenticator(creds) };
  if (user !== undefined) return { user, pass: password ?? "" };
  if (token !== undefined) return { token };
  const url = urls.find(({ username }) => username !== "");
  if (url === undefined) return {};
  const name = decodeURIComponent(url.username);
  return url.password === "" ? { token: name } : { user: name, pass: decodeURIComponent(url.password) };
}

function rereadingAuthenticator(path: string): Authenticator {
  let authenticator = fromCredsFile(path);
  return (nonce) => {
    try {
      const renewed = credsAuthenticator(readFileSync(path));
      const signed = renewed(nonce);
      authenticator = renewed;
      return signed;
    } catch {
      // The file may be half written, and a throw would end the connection for good. `tryToConnect` reports it.
      return authenticator(nonce);
    }
  };
}

function fromCredsFile(path: string): Authenticator {
  const authenticator = credsAuthenticator(Buffer.from(readText(path, "credentials")));
  try {
    authenticator("trial");
  } catch (error) {
    throw new NatsRefusal(`${path} is not a NATS credentials file: ${natsReason(error)}`);
  }
  return authenticator;
}

function encryption({ tls }: NatsOptions, urls: URL[]): NodeConnectionOptions {
  if (tls === undefined && urls.every(({ protocol }) => protocol !== "tls:")) return {};
  if ((tls?.cert === undefined) !== (tls?.key === undefined)) {
    throw new NatsRefusal("a client certificate for NATS and its key must be given together");
  }
  const pem: { ca?: string; cert?: string; key?: string } = {};
  for (const part of ["ca", "cert", "key"] as const) {
    if (tls?.[part] !== undefined) pem[part] = readText(tls[part], `TLS ${part}`);
  }
  try {
    createSecureContext(pem);
  } catch (error) {
    throw new NatsRefusal(`the TLS files for NATS cannot be used: ${natsReason(error)}`);
  }
  const hosts = urls.map(({ hostname }) => hostname.replace(/^\[|\]$/g, ""));
  // For a server dialled by IP address the client gives no host name, and Node would check for "localhost".
  const identify = (name: string, certificate: PeerCertificate): Error | undefined => {
    const errors = (name === "localhost" ? hosts : [name]).map((host) => checkServerIdentity(host, certificate));
    return errors.includes(undefined) ? undefined : errors[0];
  };
  const files = { caFile: tls?.ca, certFile: tls?.cert, keyFile: tls?.key };
  const settings = { ...files, rejectUnauthorized: true, checkServerIdentity: identify };
  return { tls: settings };
}

function readText(path: string, what: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    throw new NatsRefusal(`the NATS ${what} file cannot be read: ${natsReason(error)}`);
  }
}
