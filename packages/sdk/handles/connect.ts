import { invalid } from "../../wire/errors.ts";
import { SOCKET_PATH } from "../../wire/socket.ts";
import { checkFields } from "../internal/checks.ts";
import { type Abortable, type ClientOptions, listOf } from "../model/options.ts";
import type { TokenOption } from "../transport/token-source.ts";
import { webSocketDialer } from "../transport/websocket.ts";
import { type Client, connectOver } from "./client.ts";

export interface ConnectOptions extends ClientOptions, Abortable {
  /** A gateway, such as `http://127.0.0.1:4620`, or several to try in order. */
  url: string | readonly string[];
  token: TokenOption;
}

const FIELDS = ["url", "token", "retryMs", "silenceMs", "connectTimeoutMs", "maxWaitingBytes", "onWarning", "signal"];

/** Connects to the first gateway that answers. It fails if none does; once connected, the client reconnects itself. */
export async function connect(options: ConnectOptions): Promise<Client> {
  checkFields("options", options, FIELDS);
  const { url, ...rest } = options;
  const urls = listOf("url", url);
  if (urls === undefined) throw invalid("url", "is needed, such as http://127.0.0.1:4620");
  return connectOver({ ...rest, dialers: urls.map((each) => webSocketDialer(socketUrl(each))) });
}

function socketUrl(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url === undefined || !/^(http|ws)s?:$/.test(url.protocol)) {
    throw invalid("url", `must start with http:// or https:// and name a host, which ${JSON.stringify(text)} does not`);
  }
  if (url.username || url.password || url.search || url.hash) {
    throw invalid("url", "must have no user, password, query or fragment; give the token as `token`");
  }
  return `${url.protocol.replace("http", "ws")}//${url.host}${url.pathname.replace(/\/+$/, "")}${SOCKET_PATH}`;
}
