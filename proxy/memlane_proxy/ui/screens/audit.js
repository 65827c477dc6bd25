// Who changed, exported or erased what.

import { service } from "../api.js";
import { Field, Select } from "../parts/controls.js";
import { Filters, Heading, Pages, PeriodFields, periodOf, Table } from "../parts/lists.js";
import { useKept, useLoad } from "../state.js";
import { html } from "../view.js";
import { joined, moment, named, number, t } from "../words.js";

const ACTIONS = ["create", "change", "import", "export", "erase", "hide", "restore", "expire", "revoke", "delete"];
const OTHER_ACTORS = ["local", "link", "chat", "policy", "library"];

export function Audit() {
  const [filters, setFilters] = useKept("audit", {}), keys = useLoad(() => service.get("/keys")).data?.data ?? [];
  const actors = new Map([...OTHER_ACTORS.map((actor) => [actor, t(`actor.${actor}`)]), ...keys.map((key) => [key.id, joined(key.name, key.id)])]);
  const counts = (entry) => Object.entries(entry.counts).flatMap(([name, count]) => (count ? `${named("count", name)}: ${number(count)}` : []));
  const columns = [
    [t("when"), (entry) => moment(entry.at)],
    [t("audit.actor"), (entry) => actors.get(entry.actor) ?? entry.actor],
    [t("audit.action"), (entry) => joined(named("action", entry.action), entry.target)],
    [t("tenant"), (entry) => entry.tenant],
    [t("user"), (entry) => (entry.user || !entry.space ? joined(entry.user, entry.space) : t("target.shared", { name: entry.space }))],
    [t("audit.counts"), (entry) => counts(entry).join(", ")],
  ];
  const query = { ...filters, ...periodOf(filters), limit: 25 };
  return html`<${Heading} title=${t("audit.title")} hint=${t("audit.hint")} />
    <${Filters} onApply=${setFilters}>
      <${Field} name="user" label=${t("user")} value=${filters.user} />
      <${Field} name="tenant" label=${t("tenant")} value=${filters.tenant} />
      <${Select} name="actor" label=${t("audit.actor")} value=${filters.actor} options=${[["", t("all")], ...actors]} />
      <${Select} name="action" label=${t("audit.action")} value=${filters.action} options=${[["", t("all")], ...ACTIONS.map((each) => [each, t(`action.${each}`)])]} />
      <${PeriodFields} filters=${filters} />
    <//>
    <${Pages} api=${service} path="/audit" query=${query} empty=${t(Object.values(filters).some(Boolean) ? "nothingMatches" : "audit.empty")}>
      ${(rows) => html`<${Table} label=${t("audit.title")} columns=${columns} rows=${rows} />`}
    <//>`;
}
