// Offers to read older memories again for lists and dates, and says first what that will cost.

import { changed, notify, useLoad } from "../state.js";
import { html } from "../view.js";
import { t } from "../words.js";
import { ask, Button } from "./controls.js";
import { chosenModel, ModelFields, providerHeaders } from "./model.js";

export function Reread({ api }) {
  const { data: estimate } = useLoad(async () => (await api.request("POST", "/reread", { query: { dry_run: true } })).json(), [api.id]);
  if (!estimate?.messages) return null;

  async function run() {
    await api.request("POST", "/reread", { query: { model: chosenModel() }, headers: providerHeaders() });
    notify(t("reread.queued"));
    changed();
  }
  const values = { count: estimate.messages, tokens: estimate.tokens };
  const body = html`<p>${t("reread.cost", values)}</p><${ModelFields} />`;
  return html`<p class="soft">${t(estimate.queued ? "reread.waiting" : "reread.hint", values)}</p>
    <p><${Button} onClick=${() => ask({ title: t("reread.title"), body, action: t("reread.start"), run })}>${t("reread.title")}<//></p>`;
}
