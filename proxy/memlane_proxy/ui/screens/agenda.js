// What happens on which days.

import { ItemRow } from "../parts/items.js";
import { DayFields, Empty, Filters, Heading, List, Loaded } from "../parts/lists.js";
import { useLoad } from "../state.js";
import { html, useState } from "../view.js";
import { day, t } from "../words.js";

export function Agenda({ api }) {
  const [days, setDays] = useState({});
  const found = useLoad(() => api.get("/agenda", days), [api.id, days]);

  function byDay({ data }) {
    if (!data.length) return html`<${Empty}>${t("agenda.empty")}<//>`;
    const row = ({ date, until, item }) => html`<${ItemRow} key=${item.id} api=${api} item=${item} time=${{ date, until }} />`;
    return [...Map.groupBy(data, (entry) => entry.date)].map(
      ([date, entries]) => html`<h2>${day(date, "UTC", { dateStyle: "full" })}</h2><${List}>${entries.map(row)}<//>`,
    );
  }

  return html`<${Heading} title=${t("agenda.title")} hint=${t("agenda.hint")} />
    <${Filters} onApply=${setDays}><${DayFields} days=${days} /><//>
    <${Loaded} from=${found}>${byDay}<//>`;
}
