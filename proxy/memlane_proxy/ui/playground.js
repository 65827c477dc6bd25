// A chat beside its receipt.

import { api, request, session } from "./api.js";
import { button, empty, field, form, h, heading, list, row, shown } from "./dom.js";

const HINT = "Say something about yourself, start a new conversation, and ask for it. What was recalled shows here.";

function receiptView(receipt) {
  const rows = (entries) => entries.map((entry) => row(entry.text, [entry.components.map((name) => h("span.tag", {}, name)), `${entry.why} · score ${entry.score.toFixed(2)} · message ${entry.messages.join(", ")}`]));
  const delay = Math.max(0, ...Object.values(receipt.timings));
  return [
    h("p.meta", {}, `${receipt.status} · ${receipt.tokens} tokens · ${delay.toFixed(0)} ms`),
    list(rows(receipt.included), receipt.why_empty ?? "Nothing was recalled for this message."),
    receipt.missed.length > 0 && [h("h2", {}, "Just missed"), list(rows(receipt.missed))],
  ];
}

export async function playground() {
  const messages = [], chat = h("div", { "aria-live": "polite" }), receipt = h("div", {}, empty(HINT));
  const model = field("model", "Model", { value: session.model, list: "models" });
  const key = field("key", "Provider key, if needed", { type: "password" });
  const models = h("datalist", { id: "models" });
  request("GET", "/models").then((response) => response.json()).then(({ data }) => {
    models.append(...data.map(({ id }) => h("option", { value: id })));
    model.value ||= data[0]?.id ?? "";
  }).catch(() => {});

  async function send({ text }, box) {
    const said = { role: "user", content: text }, reply = h("p.said.text", {}, "…"), own = h("p.said.user.text", {}, text);
    chat.append(own, reply);
    session.model = model.value;
    const headers = { "X-Memory-Timezone": Intl.DateTimeFormat().resolvedOptions().timeZone, ...(key.value && { Authorization: `Bearer ${key.value}` }) };
    const response = await request("POST", "/chat/completions", { model: model.value, messages: [...messages, said] }, headers).catch((error) => {
      own.remove();
      reply.remove();
      throw error;
    });
    box.reset();
    reply.textContent = (await response.json()).choices[0].message.content;
    messages.push(said, { role: "assistant", content: reply.textContent });
    const id = response.headers.get("x-memory-receipt");
    receipt.replaceChildren(...shown(id ? receiptView(await api("GET", `/receipts/${id}`)) : empty(response.headers.get("x-memory-status"))));
  }

  const restart = button("New conversation", () => ((messages.length = 0), chat.replaceChildren(), receipt.replaceChildren(empty(HINT))));
  return [
    heading("Playground", `A real chat as ${session.user}. What you say is remembered.`),
    h("form", { submit: (event) => event.preventDefault() }, model, models, key, restart),
    h("div.columns", {}, h("section", {}, h("h2", {}, "Chat"), chat, form("Send", send, field("text", "Message", { required: true }))), h("section", {}, h("h2", {}, "Receipt"), receipt)),
  ];
}
