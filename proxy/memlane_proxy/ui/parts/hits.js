// The results of a search.

import { html } from "../view.js";
import { day, named, t } from "../words.js";
import { Button } from "./controls.js";
import { forget } from "./forgetting.js";
import { edit, showHistory } from "./items.js";
import { linkTo, List, Pages, Row, Tag } from "./lists.js";

// A hit has only some of its item's fields.
async function editHit(api, hit) {
  const item = await api.get(`/items/${hit.id}`);
  if (item.locked && api.isOwner) throw new Error(t("error.item_locked"));
  await edit(api, item);
}

export function Hits({ api, query }) {
  function row(hit) {
    const isItem = hit.kind === "item";
    const kind = isItem ? named("type", hit.type) : hit.speaker || named("role", hit.type);
    return html`<${Row} key=${hit.kind + hit.id} text=${hit.text} meta=${html`<${Tag}>${kind}<//>${day(hit.at, api.zone)}`}>
      ${isItem && html`<${Button} onClick=${() => editHit(api, hit)}>${t("edit")}<//>`}
      ${isItem && html`<${Button} onClick=${() => showHistory(api, hit)}>${t("item.history")}<//>`}
      ${hit.conversation && html`<a href=${linkTo("conversations", hit.conversation, hit.id)}>${t("search.open")}</a>`}
      <${Button} kind="danger" onClick=${() => forget(api, hit.kind, hit.id)}>${t("forget")}<//>
    <//>`;
  }
  return html`<${Pages} api=${api} path="/search" query=${query} empty=${t("search.nothing")}>${(rows) => html`<${List}>${rows.map(row)}<//>`}<//>`;
}
