// What the user asked in a chat to have forgotten, while it can still be brought back.

import { ask, Button } from "../parts/controls.js";
import { Heading, List, Pages, Row } from "../parts/lists.js";
import { changed, notify } from "../state.js";
import { html } from "../view.js";
import { day, t } from "../words.js";

const quoted = (texts) => html`<ul class="quotes">${texts.map((text) => html`<li class="text" dir="auto">${text}</li>`)}</ul>`;

export function Forgotten({ api }) {
  async function undo(entry) {
    await api.send("POST", `/forgotten/${entry.id}/undo`);
    notify(t("forgotten.undone"));
    changed();
  }
  async function erase(entry) {
    const body = html`<p>${t("forget.from", { target: api.name })}</p>
      <div class="preview" role="region" aria-label=${t("forget.all")} tabindex="0">${quoted([...entry.items, ...entry.messages])}</div>`;
    const run = () => api.send("DELETE", `/forgotten/${entry.id}`);
    if (await ask({ title: t("forgotten.eraseTitle"), body, action: t("erase"), kind: "danger", run })) (notify(t("erased")), changed());
  }
  const row = (entry) => html`<${Row} key=${entry.id} text=${entry.items.join("\n")} below=${quoted(entry.messages)}
    meta=${t("forgotten.period", { at: day(entry.at, api.zone), until: day(entry.until, api.zone) })}>
    <${Button} onClick=${() => undo(entry)}>${t("forgotten.undo")}<//>
    <${Button} kind="danger" onClick=${() => erase(entry)}>${t("forgotten.erase")}<//>
  <//>`;
  return html`<${Heading} title=${t("forgotten.title")} hint=${t("forgotten.hint")} />
    <${Pages} api=${api} path="/forgotten" empty=${t("forgotten.empty")}>${(rows) => html`<${List}>${rows.map(row)}<//>`}<//>`;
}
