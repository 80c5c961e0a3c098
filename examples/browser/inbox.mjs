// Follows the signed-in user's records straight from the gateway. The app's server gives the JWTs, and relays no record.
import { connect } from "weftlog";

const element = (id) => document.getElementById(id);
const report = (error) => (element("status").textContent = error.message);
const { name, url, flags } = await (await fetch("/session")).json();

async function follow() {
  let jwts = 0;
  // The SDK calls this again before each JWT expires, and the read goes on where it was.
  async function token() {
    const { jwt } = await post("/jwt");
    element("jwts").textContent = ++jwts;
    return jwt;
  }
  const client = await connect({ url, token, onWarning: report });
  element("status").textContent = "following";
  try {
    // The read names no tag. The gateway limits it to the one in the JWT.
    for await (const { data } of client.tenant("chat").book("inbox").read({ follow: true })) {
      element("messages").appendChild(document.createElement("li")).textContent = `${data.from}: ${data.text}`;
      element("status").textContent = "following";
    }
  } finally {
    await client.close();
  }
}

async function post(path, fields = {}) {
  const response = await fetch(path, { method: "POST", body: JSON.stringify(fields) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** Posts a form's fields to the route of the same name. */
function onSubmit(id, done) {
  element(id).addEventListener("submit", (event) => {
    event.preventDefault();
    post(`/${id}`, Object.fromEntries(new FormData(event.target))).then(done, report);
  });
}

onSubmit("sign-in", () => location.reload());
onSubmit("sign-out", () => location.reload());
onSubmit("send", () => (element("text").value = ""));

element(name === undefined ? "sign-in" : "inbox").hidden = false;
if (name !== undefined) {
  element("user").textContent = element("to").value = name;
  await follow().catch((error) => {
    report(error);
    element("command").textContent = `npx weftlog serve ${flags}\n\nor, in a clone:\nnpm start -- ${flags}`;
    element("help").hidden = error.code !== "unauthenticated";
  });
}
