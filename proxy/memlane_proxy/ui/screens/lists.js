// The lists with their totals, and one list with its entries.

import { ask, Button, Field } from "../parts/controls.js";
import { ItemRow } from "../parts/items.js";
import { DayFields, Empty, Filters, Heading, linkTo, List, Loaded, Row } from "../parts/lists.js";
import { Plot, Ranking } from "../parts/plots.js";
import { Reread } from "../parts/reread.js";
import { useLoad } from "../state.js";
import { html, useState } from "../view.js";
import { day, joined, quantity, t } from "../words.js";

const ENTRIES_AT_ONCE = 100;
const WEEK = 7 * 86_400_000;
const MOST_WEEKS = 13;

export function Lists({ api, caller, part }) {
  return part ? html`<${OneList} api=${api} name=${part} />` : html`<${AllLists} api=${api} caller=${caller} />`;
}

function summary({ count, totals, unchecked }) {
  const sums = Object.entries(totals).map(([unit, total]) => quantity(total, unit));
  return joined(t("lists.entries", { count }), ...sums, unchecked && t("lists.unchecked", { count: unchecked }));
}

function AllLists({ api, caller }) {
  const found = useLoad(() => api.get("/lists"), [api.id]);
  const row = (list) => html`<${Row} text=${html`<a href=${linkTo("lists", list.name)}>${list.name}</a>`} meta=${summary(list)} />`;
  return html`<${Heading} title=${t("lists.title")} hint=${t("lists.hint")} />
    <${Loaded} from=${found}>${({ data }) => (data.length ? html`<${List}>${data.map(row)}<//>` : html`<${Empty}>${t("lists.empty")}<//>`)}<//>
    ${!caller.link && html`<${Reread} api=${api} />`}`;
}

function OneList({ api, name }) {
  const [days, setDays] = useState({});
  const [limit, setLimit] = useState(ENTRIES_AT_ONCE);
  const path = `/lists/${encodeURIComponent(name)}`;

  // A list is gone once its last task is ticked off.
  const gone = (error) => (error.status === 404 ? null : Promise.reject(error));
  const found = useLoad(async () => api.get(path, { ...days, limit }).catch(gone), [api.id, days, limit]);

  function rename() {
    async function run(values) {
      const renamed = await api.send("PATCH", path, values);
      location.hash = linkTo("lists", renamed.name);
    }
    const body = html`<${Field} name="name" label=${t("lists.name")} value=${name} maxlength="80" required /><p class="soft">${t("lists.renameHint")}</p>`;
    return ask({ title: t("lists.rename"), body, action: t("save"), run });
  }

  function show(list) {
    if (!list) return html`<${Empty}>${t("lists.gone")}<//>`;
    const rows = list.entries.toReversed().map((item) => html`<${ItemRow} key=${item.id} api=${api} item=${item} />`);
    return html`<h2>${summary(list)}</h2>
      <${Plots} list=${list} />
      ${rows.length > 0 && html`<h2>${t("lists.latest")}</h2><${List}>${rows}<//>`}
      ${rows.length < list.count && html`<p><${Button} onClick=${() => setLimit(4 * limit)}>${t("lists.more")}<//></p>`}
      <p><${Button} onClick=${rename}>${t("lists.rename")}<//></p>`;
  }

  return html`<p><a href="#lists">${t("lists.all")}</a></p>
    <${Heading} title=${name} />
    <${Filters} onApply=${setDays}><${DayFields} days=${days} /><//>
    <${Loaded} from=${found}>${show}<//>`;
}

// For each unit, the sums over time and by kind. A list of events without amounts is plotted by its counts.
function Plots({ list }) {
  const units = Object.keys(list.totals);
  const isOfEvents = list.entries.some((item) => item.date);
  if (list.count < 2 || !(units.length || isOfEvents)) return null;

  function plotsOf(unit) {
    const valueOf = (group) => (unit === undefined ? group.count : (group.totals[unit] ?? 0));
    const headline = unit === undefined ? t("lists.entries", list) : quantity(list.totals[unit], unit);
    const kinds = list.by_object.filter((group) => group.name).map((group) => ({ label: group.name, value: Math.max(valueOf(group), 0) }));
    return html`<${OverTime} list=${list} valueOf=${valueOf} headline=${headline} />
      ${kinds.length > 1 && html`<${Ranking} title=${t("lists.byKind")} points=${kinds} />`}`;
  }
  return html`<div class="columns pairs">${(units.length ? units : [undefined]).map(plotsOf)}</div>`;
}

function OverTime({ list, valueOf, headline }) {
  const weekOf = (group) => Math.round(new Date(group.name) / WEEK);
  const monthOf = (group) => 12 * Number(group.name.slice(0, 4)) + Number(group.name.slice(5));
  const isWeekly = weekOf(list.by_week.at(-1)) - weekOf(list.by_week[0]) < MOST_WEEKS;

  const groups = isWeekly ? list.by_week : list.by_month;
  const placeOf = isWeekly ? weekOf : monthOf;
  const labelOf = (group) => (isWeekly ? day(group.name) : day(`${group.name}-01`, "UTC", { month: "short", year: "numeric" }));
  const points = groups.map((group) => ({ label: labelOf(group), value: valueOf(group), place: placeOf(group) - placeOf(groups[0]) }));
  return html`<${Plot} title=${t(isWeekly ? "lists.byWeek" : "lists.byMonth")} headline=${headline} points=${points}
    places=${points.at(-1).place + 1} ends=${[points[0].label, points.at(-1).label]} />`;
}
