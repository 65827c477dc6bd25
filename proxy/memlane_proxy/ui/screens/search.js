// Search through items and messages.

import { Field, Select } from "../parts/controls.js";
import { Hits } from "../parts/hits.js";
import { typeOptions } from "../parts/items.js";
import { Empty, Filters, Heading } from "../parts/lists.js";
import { useKept } from "../state.js";
import { html } from "../view.js";
import { t } from "../words.js";

export function Search({ api }) {
  const [query, setQuery] = useKept(`search ${api.id}`, {});
  const kinds = [["", t("all")], ["message", t("search.messages")], ...typeOptions()];
  return html`<${Heading} title=${t("search.title")} hint=${t("search.hint")} />
    <${Filters} action=${t("search.title")} onApply=${setQuery}>
      <${Field} name="q" type="search" label=${t("search.field")} value=${query.q} maxlength="2000" />
      <${Select} name="type" label=${t("search.among")} value=${query.type} options=${kinds} />
    <//>
    ${query.q ? html`<${Hits} api=${api} query=${query} />` : html`<${Empty}>${t("search.begin")}<//>`}`;
}
