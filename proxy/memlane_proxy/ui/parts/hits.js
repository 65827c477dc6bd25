// The results of a search.

import { html } from "../view.js";
import { day, named, t } from "../words.js";
import { Button } from "./controls.js";
import { forget } from "./forgetting.js";
import { linkTo, List, Pages, Row, Tag } from "./lists.js";

export function Hits({ api, query }) {
  function row(hit) {
    const kind = hit.kind === "item" ? named("type", hit.type) : hit.speaker || named("role", hit.type);
    return html`<${Row} key=${hit.kind + hit.id} text=${hit.text} meta=${html`<${Tag}>${kind}<//>${day(hit.at, api.zone)}`}>
      ${hit.conversation && html`<a href=${linkTo("conversations", hit.conversation)}>${t("search.open")}</a>`}
      <${Button} kind="danger" onClick=${() => forget(api, hit.kind, hit.id)}>${t("forget")}<//>
    <//>`;
  }
  return html`<${Pages} api=${api} path="/search" query=${query} empty=${t("search.nothing")}>${(rows) => html`<${List}>${rows.map(row)}<//>`}<//>`;
}
