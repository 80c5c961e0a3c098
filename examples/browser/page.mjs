// Three readers of one stream. Each saves its text together with its place, and goes on from there after a reload.
import { stream } from "@durable-streams/client";
import { connect } from "weftlog";

const RETRY_MS = 1000;
const answer = JSON.parse(sessionStorage.answer ?? (await begin()));
const streamUrl = `${answer.url}/v1/tenants/chat/streams/${answer.path}`;

const READERS = {
  async client(pane) {
    const headers = { Authorization: `Bearer ${answer.token}` };
    const response = await stream({ url: streamUrl, headers, offset: pane.place, live: "sse" });
    let isOver = false;
    await new Promise((resolve, reject) => {
      response.subscribeText(({ text, offset, streamClosed }) => {
        // Text whose offset was cut off comes with the old one, and comes again.
        if (!isOver && offset !== pane.place) pane.add(text, offset);
        if (streamClosed) resolve();
      });
      response.closed.then(() => response.streamClosed || reject(new Error("the connection ended")), reject);
    }).finally(() => (isOver = true));
  },

  // The browser reconnects by itself after a lost connection, but not after a refusal.
  events(pane) {
    const query = new URLSearchParams({ offset: pane.place ?? "-1", live: "sse", access_token: answer.token });
    const source = new EventSource(`${streamUrl}?${query}`);
    source.addEventListener("data", ({ data, lastEventId }) => pane.add(data, lastEventId));
    return new Promise((resolve, reject) => {
      source.addEventListener("control", ({ data }) => JSON.parse(data).streamClosed && resolve());
      source.addEventListener("error", () => source.readyState === source.CLOSED && reject(new Error("refused")));
    }).finally(() => source.close());
  },

  // To the SDK the stream is a book like any other, and so has no end.
  async sdk(pane) {
    const client = await connect({ url: answer.url, token: answer.token });
    const records = client.tenant("chat").book(answer.path).read({ after: pane.place, follow: true });
    try {
      for await (const { raw, seq } of records) pane.add(new TextDecoder().decode(raw), seq);
    } finally {
      await client.close();
    }
  },
};

async function begin() {
  const response = await fetch("/begin", { method: "POST" });
  const text = await response.text();
  if (response.ok) return (sessionStorage.answer = text);
  throw new Error((document.body.textContent = `Could not begin an answer: ${text}`));
}

async function show(name, read) {
  const [output, status] = document.querySelectorAll(`#${name} :is(pre, output)`);
  const saved = JSON.parse(sessionStorage[name] ?? '{ "text": "" }');
  const pane = {
    place: saved.place,
    add(text, place) {
      output.textContent += text;
      output.scrollTop = output.scrollHeight;
      status.textContent = "reading";
      pane.place = place;
      sessionStorage[name] = JSON.stringify({ text: output.textContent, place });
    },
  };
  output.textContent = saved.text;
  for (;;) {
    try {
      await read(pane);
      return void (status.textContent = "complete");
    } catch (error) {
      status.textContent = `trying again: ${error.message}`;
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

const finish = () => fetch("/finish", { method: "POST", body: JSON.stringify(answer.path) });
document.querySelector("#finish").addEventListener("click", finish);
document.querySelector("#again").addEventListener("click", async () => {
  await finish();
  addEventListener("pagehide", () => sessionStorage.clear());
  location.reload();
});
await Promise.all(Object.entries(READERS).map(([name, read]) => show(name, read)));
