// How the last day went, and whether memory helps.

import { service } from "../api.js";
import { Empty, Heading, Loaded, Table } from "../parts/lists.js";
import { Plot } from "../parts/plots.js";
import { useLoad } from "../state.js";
import { html } from "../view.js";
import { moment, number, t } from "../words.js";

const BUCKETS = 48, BUCKET = 86_400_000 / BUCKETS;

function plots({ overall, buckets }) {
  // A figure is taken over the requests that `among` counts. With none of those, it has no value.
  function plot(name, among, valueOf, show, top) {
    const placeOf = ({ at }) => Math.min(Math.max(BUCKETS - Math.floor((Date.now() - new Date(at)) / BUCKET), 0), BUCKETS);
    const pointOf = (each) => ({ label: moment(each.at), value: Math.round(valueOf(each)), place: placeOf(each) });
    const points = buckets.filter((each) => each[among]).map(pointOf);
    const headline = overall[among] ? show(Math.round(valueOf(overall))) : "–";
    return html`<${Plot} title=${t(`overview.${name}`)} headline=${headline} points=${points} places=${BUCKETS + 1}
      top=${top} show=${show} ends=${[t("overview.dayAgo"), t("overview.now")]} />`;
  }
  return html`<div class="columns">
    ${plot("delay", "requests", (each) => each.p50_ms, (count) => t("milliseconds", { count }))}
    ${plot("hitRate", "served", (each) => 100 * each.hit_rate, (value) => `${value}%`, 100)}
    ${plot("block", "served", (each) => each.tokens, (count) => t("tokens", { count }))}
  </div>
  <p class="soft">${t("overview.served", { count: overall.served })}</p>`;
}

export function Overview() {
  const found = useLoad(() => Promise.all([24, 8760].map((hours) => service.get("/statistics", { hours }))));
  const rating = ({ mean, margin }) => (mean == null ? "–" : number(mean) + (margin == null ? "" : ` ± ${number(margin)}`));
  const columns = [
    [t("overview.group"), (group) => t(`arm.${group.arm}`)],
    [t("overview.requests"), (group) => number(group.requests)],
    [t("overview.ratings"), (group) => number(group.ratings)],
    [t("overview.rating"), rating],
  ];
  return html`<${Heading} title=${t("overview.title")} />
    <${Loaded} from=${found}>${([lastDay, { groups }]) => html`
      <h2>${t("overview.count", { count: lastDay.overall.requests })}</h2>
      ${lastDay.overall.requests ? plots(lastDay) : html`<${Empty}>${t("overview.empty")}<//>`}
      <h2>${t("overview.helps")}</h2>
      <p class="soft">${t("overview.helpsHint")}</p>
      <${Table} label=${t("overview.helps")} columns=${columns} rows=${groups} />`}<//>`;
}
