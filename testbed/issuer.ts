/** An application that signs JWTs, and keeps its public keys in a file. */
import { randomUUID } from "node:crypto";
import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type CryptoKey, exportJWK, generateKeyPair, type JWK, type JWTPayload, SignJWT } from "jose";
import { scratchDir } from "./scratch.ts";

export interface SigningKey {
  privateKey: CryptoKey;
  jwk: JWK;
}

export interface Issuer {
  /** For `startSingleProcess`, and the same as flags. */
  settings: { jwks: string; issuer: string; audience: string };
  args: string[];
  key: SigningKey;
  /** `payload` overrides the other claims. By default the JWT is for the subject "ann", and lasts an hour. */
  sign(claim: object | undefined, payload?: JWTPayload, key?: SigningKey): Promise<string>;
  /** Replaces the keys in the file. */
  publish(...keys: SigningKey[]): void;
}

export async function newSigningKey(alg: string = "ES256"): Promise<SigningKey> {
  const { privateKey, publicKey } = await generateKeyPair(alg);
  return { privateKey, jwk: { ...(await exportJWK(publicKey)), alg, kid: randomUUID() } };
}

export async function newIssuer(): Promise<Issuer> {
  const settings = { jwks: join(scratchDir(), "keys.json"), issuer: "https://app.example", audience: "weftlog" };
  const { jwks, issuer: iss, audience: aud } = settings;
  const issuer: Issuer = {
    settings,
    args: ["--jwt-jwks", jwks, "--jwt-issuer", iss, "--jwt-audience", aud],
    key: await newSigningKey(),
    sign: (weftlog, payload, { privateKey, jwk } = issuer.key) =>
      new SignJWT({ weftlog, iss, aud, sub: "ann", exp: Math.floor(Date.now() / 1000) + 3600, ...payload })
        .setProtectedHeader({ alg: jwk.alg!, kid: jwk.kid })
        .sign(privateKey),
    publish(...keys) {
      writeFileSync(`${jwks}.new`, JSON.stringify({ keys: keys.map(({ jwk }) => jwk) }));
      renameSync(`${jwks}.new`, jwks);
    },
  };
  issuer.publish(issuer.key);
  return issuer;
}
