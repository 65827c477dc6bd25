// The tenant's users.

import { service } from "../api.js";
import { Button, Field } from "../parts/controls.js";
import { Filters, Heading, Pages, Table } from "../parts/lists.js";
import { choose } from "../parts/whose.js";
import { useKept } from "../state.js";
import { html } from "../view.js";
import { number, t } from "../words.js";

export function Users({ caller }) {
  const [filters, setFilters] = useKept("users", { q: "" });
  const open = (user) => (choose({ user: user.id, space: user.spaces[0] }), (location.hash = "profile"));
  const columns = [
    [t("user"), (user) => user.id],
    [t("users.spaces"), (user) => user.spaces.map((space) => space || t("mainSpace")).join(", ")],
    [t("count.messages"), (user) => number(user.messages)],
    [t("count.items"), (user) => number(user.items)],
    ["", (user) => html`<div class="actions"><${Button} onClick=${() => open(user)}>${t("open")}<//></div>`],
  ];
  return html`<${Heading} title=${t("users.title")} hint=${t("users.hint", caller)} />
    <${Filters} action=${t("search.title")} onApply=${setFilters}><${Field} name="q" type="search" label=${t("users.field")} value=${filters.q} maxlength="256" /><//>
    <${Pages} api=${service} path="/users" query=${{ q: filters.q, limit: 25 }} empty=${t(filters.q ? "nothingMatches" : "users.empty")}>
      ${(rows) => html`<${Table} label=${t("users.title")} columns=${columns} rows=${rows} />`}
    <//>`;
}
