/** HTTP over bare sockets with requests made in advance, since Node's own client costs more than the servers do. */
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { defer } from "../../../testbed/cleanup.ts";

const READ_BUFFER = Buffer.allocUnsafe(65_536);

export function postOf(url: URL, token: string, body: string): Buffer {
  const head = [
    `POST ${url.pathname} HTTP/1.1`,
    `Host: ${url.host}`,
    `Authorization: Bearer ${token}`,
    "Content-Type: application/json",
    `Content-Length: ${Buffer.byteLength(body)}`,
  ];
  return Buffer.from(`${head.join("\r\n")}\r\n\r\n${body}`);
}

/** A kept connection with one request at a time. */
export class Connection {
  readonly #socket: Socket;
  #reply: string = "";
  #status: string = "";
  #resolve: () => void = () => {};
  #reject: (error: Error) => void = () => {};

  private constructor({ hostname, port }: URL) {
    const onread = { buffer: READ_BUFFER, callback: (length: number): boolean => this.#receive(length) };
    this.#socket = connect({ host: hostname, port: Number(port), noDelay: true, onread });
    this.#socket.on("error", (error) => this.#reject(error));
    this.#socket.on("close", () => this.#reject(new Error("the server closed a connection")));
    defer(() => this.close());
  }

  static async open(url: URL): Promise<Connection> {
    const connection = new Connection(url);
    await once(connection.#socket, "connect");
    return connection;
  }

  /** Resolves once all of a reply with this status has come. */
  send(request: Buffer, status: string = "200"): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#status = status;
      this.#resolve = resolve;
      this.#reject = reject;
      this.#socket.write(request);
    });
  }

  close(): void {
    this.#socket.destroy();
  }

  #receive(length: number): boolean {
    const reply = (this.#reply += READ_BUFFER.toString("latin1", 0, length));
    const headEnd = reply.indexOf("\r\n\r\n");
    if (headEnd < 0 || reply.length < headEnd + 4 + Number(/content-length: (\d+)/i.exec(reply)?.[1])) return true;
    this.#reply = "";
    if (reply.startsWith(this.#status, "HTTP/1.1 ".length)) this.#resolve();
    else this.#reject(new Error(`a reply's status is not ${this.#status}:\n${reply}`));
    return true;
  }
}
