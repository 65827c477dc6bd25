// Shows all that would go with an item, a message or a conversation, and then asks.

import { changed, notify } from "../state.js";
import { html } from "../view.js";
import { day, joined, named, t } from "../words.js";
import { ask } from "./controls.js";
import { List, Row } from "./lists.js";

function preview(api, { items, messages, summaries, topics, forgotten }) {
  const spoken = messages.filter((message) => message.role !== "note");
  const left = (message) => message.left && html`<div class="left"><span class="meta">${t("forget.left")}</span> <span class="text">${message.left}</span></div>`;
  const plain = (text) => html`<${Row} text=${text} />`;
  const sections = {
    items: items.map((item) => html`<${Row} text=${item.text} meta=${item.status !== "current" && t("forget.earlierWording")} />`),
    messages: spoken.map((message) => html`<${Row} text=${message.content} below=${left(message)}
      meta=${joined(message.name || named("role", message.role), day(message.created_at, api.zone))} />`),
    summaries: summaries.map(plain),
    topics: topics.map(plain),
    forgotten: forgotten.map(plain),
  };
  return Object.entries(sections).map(([name, rows]) => rows.length > 0 && html`<h3>${t(`forget.${name}`)}</h3><${List}>${rows}<//>`);
}

// `kind` is "item", "message" or "conversation". Resolves to whether it was done.
export async function forget(api, kind, id, opening) {
  const found = await api.get("/erasure", { [kind]: id });
  const done = await ask({
    title: t(`forget.${kind}Title`),
    body: html`<p>${t("forget.from", { target: api.name })}</p>
      <div class="preview" role="region" aria-label=${t("forget.all")} tabindex="0">${opening}${preview(api, found)}</div>`,
    action: t(kind === "conversation" ? "delete" : "forget"),
    kind: "danger",
    run: () => api.send("DELETE", `/${kind}s/${encodeURIComponent(id)}`),
  });
  if (done) (notify(t("forget.done")), changed());
  return done;
}
