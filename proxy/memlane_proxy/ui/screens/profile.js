// What is known of a user: grouped, filtered and paged.

import { Field, Select } from "../parts/controls.js";
import { AddItem, ItemPages, typeOptions, TYPES } from "../parts/items.js";
import { Empty, Filters, Heading, Loaded } from "../parts/lists.js";
import { NoItems } from "../parts/nothing.js";
import { useKept, useLoad } from "../state.js";
import { html } from "../view.js";
import { number, t } from "../words.js";

const OF_EACH_GROUP = 8, OF_ONE_GROUP = 25;

export function Profile({ api, settings }) {
  const [filters, setFilters] = useKept(`profile ${api.id}`, {});
  const counts = useLoad(() => api.get("/items/counts", filters), [filters]);

  function groups(found) {
    const names = ["pinned", ...TYPES].filter((name) => found[name]), limit = names.length > 2 ? OF_EACH_GROUP : OF_ONE_GROUP;
    if (!names.length && Object.values(filters).some(Boolean)) return html`<${Empty}>${t("nothingMatches")}<//>`;
    if (!names.length) return html`<${Empty}><${NoItems} api=${api} hint=${t("profile.empty")} /><//>`;
    return names.map((name) => html`<section key=${name}>
      <h2>${t(`type.${name}`)} <span class="soft">${number(found[name])}</span></h2>
      <${ItemPages} api=${api} query=${{ ...filters, limit, ...(name === "pinned" ? { pinned: true } : { pinned: false, type: name }) }} />
    </section>`);
  }

  const privacy = [["", t("all")], ["true", t("profile.onlyPrivate")], ["false", t("profile.notPrivate")]];
  return html`<${Heading} title=${t("profile.title")} hint=${t("profile.hint")} />
    ${settings.paused && html`<p class="warning">${t("profile.paused")}</p>`}
    <${AddItem} api=${api} />
    <${Filters} onApply=${setFilters}>
      <${Field} name="text" type="search" label=${t("containing")} value=${filters.text} />
      <${Select} name="type" label=${t("profile.group")} value=${filters.type} options=${[["", t("all")], ...typeOptions()]} />
      <${Select} name="private" label=${t("profile.privacy")} value=${filters.private} options=${privacy} />
    <//>
    <${Loaded} from=${counts}>${groups}<//>`;
}
