// What memory has cost and saved, by day and by user.

import { service, trimmed } from "../api.js";
import { Field, Select } from "../parts/controls.js";
import { Filters, Heading, Loaded } from "../parts/lists.js";
import { Plot, Ranking } from "../parts/plots.js";
import { useKept, useLoad } from "../state.js";
import { html } from "../view.js";
import { day, number, t } from "../words.js";

const MEASURES = ["extraction_calls", "extraction_tokens", "injected_tokens", "saved_tokens"];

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
      <h2>${t("cost.byDay")}</h2><div class="columns pairs">${MEASURES.map((measure) => byDay(costs.by_day, measure))}</div>
      <h2>${t("cost.byUser")}</h2><div class="columns pairs">${MEASURES.map((measure) => byUser(costs.by_user, measure))}</div>`}<//>`;
}
