// A tenant's shared memories, and the entries of one.

import { Api, service } from "../api.js";
import { ask, Button, Field, Form } from "../parts/controls.js";
import { AddItem, ItemPages } from "../parts/items.js";
import { Filters, Heading, linkTo, List, Pages, Row } from "../parts/lists.js";
import { checkedName } from "../parts/names.js";
import { changed, notify } from "../state.js";
import { html, useState } from "../view.js";
import { t } from "../words.js";

async function erase({ name, items }) {
  const api = new Api({ shared: name }), body = html`<p>${t("shared.eraseWarning", { count: items })}</p>`;
  const run = () => api.send("DELETE", "");
  if (await ask({ title: t("shared.eraseTitle", { name }), body, action: t("erase"), kind: "danger", run })) (notify(t("erased")), changed());
}

function One({ api }) {
  const [filters, setFilters] = useState({});
  return html`<a class="back" href="#shared">${t("shared.back")}</a>
    <${Heading} title=${api.shared} hint=${t("shared.use", { name: api.shared })} />
    <${AddItem} api=${api} />
    <${Filters} onApply=${setFilters}><${Field} name="text" type="search" label=${t("containing")} /><//>
    <${ItemPages} api=${api} query=${{ ...filters, limit: 25 }} empty=${t(filters.text ? "nothingMatches" : "shared.noEntries")} />`;
}

function Listing() {
  const row = (each) => html`<${Row} key=${each.name} text=${html`<a href=${linkTo("shared", each.name)}>${each.name}</a>`} meta=${t("items", { count: each.items })}>
    <${Button} onClick=${() => new Api({ shared: each.name }).download()}>${t("export")}<//>
    <${Button} kind="danger" onClick=${() => erase(each)}>${t("erase")}<//>
  <//>`;
  return html`<${Heading} title=${t("shared.title")} hint=${t("shared.hint")} />
    <${Form} action=${t("shared.new")} onSubmit=${({ name }) => (location.hash = linkTo("shared", checkedName(name)))}>
      <${Field} name="name" label=${t("name")} required maxlength="64" />
    <//>
    <${Pages} api=${service} path="/shared" empty=${t("shared.empty")}>${(rows) => html`<${List}>${rows.map(row)}<//>`}<//>`;
}

export const Shared = ({ part }) => (part ? html`<${One} api=${new Api({ shared: part })} />` : html`<${Listing} />`);
