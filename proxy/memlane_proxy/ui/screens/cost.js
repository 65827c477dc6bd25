// What memory has cost and saved, by model, day and user, and each tenant's daily cap.

import { service, trimmed } from "../api.js";
import { ask, Button, Field, Select } from "../parts/controls.js";
import { Filters, Heading, Loaded, Table } from "../parts/lists.js";
import { Plot, Ranking } from "../parts/plots.js";
import { changed, useKept, useLoad } from "../state.js";
import { html } from "../view.js";
import { day, dollars, number, t } from "../words.js";

const MEASURES = ["extraction_calls", "extraction_tokens", "injected_tokens", "replayed_tokens", "saved_tokens"];
const OPERATOR = "default";

// One figure for each measure, and for money where a price is known.
function Totals({ label, days }) {
  const sumOf = (name) => days.reduce((sum, each) => sum + each[name], 0);
  const figure = (name, show) => html`<div><dt>${t(`cost.${name}`)}</dt><dd>${show(sumOf(name))}</dd></div>`;
  const priced = ["extraction_dollars", "block_dollars"].filter((name) => days.some((each) => each[name] != null));
  const estimated = sumOf("estimated_calls");
  return html`<section class="card" aria-label=${label}>
    <dl class="counts">${MEASURES.map((name) => figure(name, number))}${priced.map((name) => figure(name, dollars))}</dl>
    ${estimated > 0 && html`<p class="soft">${t("cost.estimated", { count: estimated })}</p>`}
  </section>`;
}

function Period({ title, days, models }) {
  const money = (name) => [t(`costColumn.${name}`), (each) => (each[name] == null ? t("cost.noPrice") : dollars(each[name]))];
  const columns = [
    [t("cost.model"), (each) => each.model || t("cost.noModel")],
    ...MEASURES.map((name) => [t(`costColumn.${name}`), (each) => number(each[name])]),
    money("extraction_dollars"),
    money("block_dollars"),
  ];
  return html`<h2>${title}</h2><${Totals} label=${title} days=${days} />
    ${models.length > 0 && html`<h3>${t("cost.byModel", { period: title })}</h3>
      <${Table} label=${t("cost.byModel", { period: title })} columns=${columns} rows=${models} />`}`;
}

async function changeCap({ id, extraction_daily_tokens: cap }) {
  const body = html`<${Field} name="cap" type="number" min="0" label=${t("cost.capField")} value=${cap} />`;
  const run = (typed) => service.send("PATCH", `/tenants/${encodeURIComponent(id)}`, { extraction_daily_tokens: typed.cap ? Number(typed.cap) : null });
  if (await ask({ title: t("cost.capTitle", { tenant: id }), body, action: t("save"), run })) changed();
}

function Caps({ caller }) {
  const found = useLoad(() => service.get("/tenants"));
  const columns = [
    [t("tenant"), (each) => each.id],
    [t("cost.usedToday"), (each) => number(each.extraction_tokens_today)],
    [t("cost.cap"), ({ extraction_daily_tokens: cap }) => (cap == null ? t("none") : number(cap))],
  ];
  if (caller.tenant === OPERATOR) {
    columns.push(["", (each) => html`<div class="actions"><${Button} onClick=${() => changeCap(each)}>${t("cost.changeCap")}<//></div>`]);
  }
  return html`<${Loaded} from=${found}>${({ data }) => data.length > 0 && html`<h2>${t("cost.caps")}</h2>
    <${Table} label=${t("cost.caps")} columns=${columns} rows=${data} />`}<//>`;
}

export function Cost({ caller }) {
  const [filters, setFilters] = useKept("cost", { user: "", days: "30" });
  const found = useLoad(() => service.get("/costs", { ...filters, user: trimmed(filters.user) }), [filters]);

  function byDay(days, measure) {
    const points = days.map((each, place) => ({ label: day(each.day), value: each[measure], place }));
    return html`<${Plot} title=${t(`cost.${measure}`)} headline=${number(points.reduce((sum, { value }) => sum + value, 0))}
      points=${points} places=${points.length} ends=${[points[0].label, points.at(-1).label]} />`;
  }
  function byUser(users, measure) {
    const label = ({ tenant, user }) => (tenant === caller.tenant ? user : `${user} (${tenant})`);
    return html`<${Ranking} title=${t(`cost.${measure}`)} points=${users.map((each) => ({ label: label(each), value: each[measure] }))} />`;
  }

  const periods = [7, 30, 90, 365].map((count) => [String(count), t("days", { count })]);
  return html`<${Heading} title=${t("cost.title")} hint=${t("cost.hint")} />
    <${Filters} onApply=${setFilters}>
      <${Field} name="user" label=${t("user")} value=${filters.user} />
      <${Select} name="days" label=${t("cost.period")} value=${filters.days} options=${periods} />
    <//>
    <${Loaded} from=${found}>${(costs) => html`
      <${Period} title=${t("cost.today")} days=${costs.by_day.slice(-1)} models=${costs.today_by_model} />
      <${Period} title=${t("days", { count: costs.by_day.length })} days=${costs.by_day} models=${costs.by_model} />
      <h2>${t("cost.byDay")}</h2><div class="columns pairs">${MEASURES.map((measure) => byDay(costs.by_day, measure))}</div>
      <h2>${t("cost.byUser")}</h2><div class="columns pairs">${MEASURES.map((measure) => byUser(costs.by_user, measure))}</div>`}<//>
    <${Caps} caller=${caller} />`;
}
