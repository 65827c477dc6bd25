// The model and provider key with which the page's own calls are made. The key is never stored.

import { cleanKey, service, session } from "../api.js";
import { keep, kept, useKept } from "../state.js";
import { html, useEffect, useId, useState } from "../view.js";
import { t } from "../words.js";

export const chosenModel = () => kept("model") ?? session.model ?? "";
export const providerHeaders = () => (kept("providerKey") ? { Authorization: `Bearer ${cleanKey(kept("providerKey"))}` } : {});

function choose(model) {
  session.model = model;
  keep("model", model);
}

export function ModelFields() {
  const [key, setKey] = useKept("providerKey", ""), [models, setModels] = useState([]), id = useId();
  // The list only saves typing, and not every provider has one.
  const list = async () => {
    const { data } = await (await service.request("GET", "/v1/models", { headers: providerHeaders() })).json();
    setModels(data.map((model) => model.id));
    if (!chosenModel()) choose(data[0].id);
  };
  const tryToList = () => void list().catch(() => {});
  useEffect(tryToList, []);
  return html`<div class="row">
    <label class="field"><span>${t("model")}</span><input list=${id} value=${chosenModel()} onInput=${(event) => choose(event.target.value)} /></label>
    <datalist id=${id}>${models.map((name) => html`<option value=${name} />`)}</datalist>
    <label class="field"><span>${t("providerKey")}</span>
      <input type="password" autocomplete="off" value=${key} onInput=${(event) => setKey(event.target.value)} onChange=${tryToList} />
    </label>
  </div>`;
}
