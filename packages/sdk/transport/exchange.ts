import { abortable } from "../../primitives/abort.ts";
import { invalid, type Problem, tooLarge, WeftlogError } from "../../wire/errors.ts";
import { encodeClientMessage, MAX_MESSAGE_BYTES } from "../../wire/socket.ts";
import type { GatewayConnection, WaitingSender } from "./connection.ts";
import type { Reply, RequestMessage, SentRequest } from "./link.ts";

/** The most that an id adds to a message that was encoded with id 0. */
const ID_BYTES = 8;

/** Encodes a request. Throws if it is too large, since the server would close the connection that others share. */
export function encode(message: RequestMessage<"call" | "read" | "subscribe">): { encoded: Uint8Array; bytes: number } {
  let encoded: Uint8Array;
  try {
    encoded = encodeClientMessage(message);
  } catch (error) {
    throw invalid("options", `cannot be written as JSON: ${error instanceof Error ? error.message : String(error)}`);
  }
  const bytes = encoded.length + ID_BYTES;
  if (bytes > MAX_MESSAGE_BYTES) throw tooLarge("request", MAX_MESSAGE_BYTES, "bytes");
  return { encoded, bytes };
}

/** Sends a call or read once. It fails with `unavailable` if never sent, and `outcome_unknown` if unanswered. */
export function exchange<Type extends "call" | "read">(
  connection: GatewayConnection,
  tenant: string,
  message: RequestMessage<Type>,
  signal: AbortSignal | undefined,
): Promise<Exclude<Reply<Type>, { type: "error" }>> {
  return abortable(signal, (resolve, reject) => {
    const { encoded, bytes } = encode(message);
    const fail = (problem: Problem): void => reject(WeftlogError.from(problem));
    const receive = (reply: Reply<"call" | "read">): void => {
      if (reply.type === "error") fail(reply.problem);
      else resolve(reply as Exclude<Reply<Type>, { type: "error" }>);
    };
    let sent: SentRequest | undefined;
    const sender: WaitingSender = {
      trySend: (link) => (sent = link.tryRequest<Type>({ tenant, message, encoded, bytes, receive })) !== undefined,
      unreachable: fail,
    };
    connection.send(tenant, sender);
    return () => {
      connection.withdraw(tenant, sender);
      sent?.cancel();
    };
  });
}
