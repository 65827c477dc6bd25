// What happened, and how facts have changed.

import { ItemRow, Versions } from "../parts/items.js";
import { Heading, List, Pages } from "../parts/lists.js";
import { NoItems } from "../parts/nothing.js";
import { html } from "../view.js";
import { day, t } from "../words.js";

export function Timeline({ api }) {
  const row = ({ item, earlier, date }) => html`<${ItemRow} key=${item.id} api=${api} item=${item} time=${{ date, until: item.until }}
    after=${earlier.length > 0 && html`<${Versions} api=${api} versions=${earlier} />`} />`;
  const monthOf = ({ date }) => day(date, "UTC", { month: "long", year: "numeric" });
  const months = (rows) => [...Map.groupBy(rows, monthOf)].map(([month, some]) => html`<h2>${month}</h2><${List}>${some.map(row)}<//>`);
  return html`<${Heading} title=${t("timeline.title")} hint=${t("timeline.hint")} />
    <${Pages} api=${api} path="/timeline" query=${{ limit: 25 }} empty=${html`<${NoItems} api=${api} hint=${t("timeline.empty")} />`}>${months}<//>`;
}
