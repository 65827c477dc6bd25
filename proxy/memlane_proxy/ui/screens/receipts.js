// Past requests, and the receipt of one.

import { Api, service, trimmed } from "../api.js";
import { Field, Form } from "../parts/controls.js";
import { Filters, Heading, linkTo, Loaded, Pages, PeriodFields, periodOf, Table } from "../parts/lists.js";
import { Receipt, statusOf, windowOf } from "../parts/receipt.js";
import { useKept, useLoad } from "../state.js";
import { html } from "../view.js";
import { joined, moment, number, t } from "../words.js";

function One({ id }) {
  const found = useLoad(() => service.get(`/receipts/${encodeURIComponent(id)}`));
  return html`<a class="back" href="#receipts">${t("receipts.back")}</a>
    <${Heading} title=${id} />
    <${Loaded} from=${found}>${(receipt) => html`<p>${joined(new Api(receipt).name, moment(receipt.at))}</p><${Receipt} receipt=${receipt} />`}<//>`;
}

function Listing() {
  const [filters, setFilters] = useKept("receipts", { user: "" });
  const columns = [
    [t("when"), (each) => html`<a href=${linkTo("receipts", each.id)}>${moment(each.at)}</a>`],
    [t("user"), (each) => joined(each.user, each.space)],
    [t("receipts.status"), statusOf],
    [t("receipts.block"), (each) => number(each.tokens)],
    [t("receipts.window"), windowOf],
    [t("receipts.delay"), (each) => t("milliseconds", { count: Math.round(each.milliseconds) })],
  ];
  return html`<${Heading} title=${t("receipts.title")} hint=${t("receipts.hint")} />
    <${Form} action=${t("receipts.lookUp")} kind="plain" onSubmit=${({ id }) => (location.hash = linkTo("receipts", trimmed(id)))}>
      <${Field} name="id" label=${t("receipts.id")} required />
    <//>
    <${Filters} onApply=${setFilters}><${Field} name="user" label=${t("user")} value=${filters.user} /><${PeriodFields} filters=${filters} /><//>
    <${Pages} api=${new Api({ user: trimmed(filters.user) })} path="/receipts" query=${{ ...periodOf(filters), limit: 25 }} empty=${t("receipts.empty")}>
      ${(rows) => html`<${Table} label=${t("receipts.title")} columns=${columns} rows=${rows} />`}
    <//>`;
}

export const Receipts = ({ part }) => (part ? html`<${One} id=${part} />` : html`<${Listing} />`);
