// Headings, lists, tables and pages.

import { trimmed } from "../api.js";
import { changed, useLoad } from "../state.js";
import { html, useEffect, useRef, useState } from "../view.js";
import { t } from "../words.js";
import { Button, Field, Form } from "./controls.js";

export const Heading = ({ title, hint }) => html`<h1 dir="auto">${title}</h1>${hint && html`<p class="soft">${hint}</p>`}`;
export const Empty = ({ children }) => html`<div class="empty">${children}</div>`;
export const Tag = ({ children }) => html`<span class="tag">${children}</span>`;
export const List = ({ children }) => html`<ul class="list">${children}</ul>`;
export const linkTo = (screen, ...parts) => `#${screen}/${parts.map(encodeURIComponent).join("/")}`;

export function Row({ text, meta, kind, below, after, children }) {
  return html`<li class=${kind}>
    <div class="body"><div class="text" dir="auto">${text}</div>${below}<div class="meta">${meta}</div>${after}</div>
    ${children && html`<div class="actions">${children}</div>`}
  </li>`;
}

// `columns` are pairs of a title and a function that gives a row's cell.
export function Table({ label, columns, rows }) {
  return html`<div class="card scroll" role="region" aria-label=${label} tabindex="0"><table>
    <thead><tr>${columns.map(([title]) => html`<th scope="col">${title || html`<span class="unseen">${t("actions")}</span>`}</th>`)}</tr></thead>
    <tbody>${rows.map((row) => html`<tr key=${row.id}>${columns.map(([title, cell]) => html`<td data-label=${title} class=${!title && "doing"}>${cell(row)}</td>`)}</tr>`)}</tbody>
  </table></div>`;
}

// Its child is a function of the data that useLoad gives.
export function Loaded({ from: { data, error }, children }) {
  if (error) return html`<p class="error" role="alert">${error.message} <${Button} onClick=${changed}>${t("tryAgain")}<//></p>`;
  return data === undefined ? html`<p class="soft" aria-busy="true">${t("loading")}</p>` : children(data);
}

// One page of a route's list at a time. Its child is a function of the rows. `opening` are the cursors up to its first page.
export function Pages(props) {
  return html`<${PagesOfOneQuery} key=${JSON.stringify([props.api.id, props.path, props.query])} ...${props} />`;
}

function PagesOfOneQuery({ api, path, query, empty, opening = [], labels = [t("previous"), t("next")], children }) {
  const [cursors, setCursors] = useState(opening), holder = useRef();
  const page = useLoad(() => api.get(path, { ...query, cursor: cursors.at(-1) }), [cursors]);
  const turn = (to) => (setCursors(to), holder.current.focus());
  useEffect(() => {
    if (page.data?.data.length === 0 && cursors.length) setCursors(cursors.slice(0, -1));
  }, [page.data]);
  const pager = (next) => html`<div class="pager">
    <button type="button" disabled=${!cursors.length} onClick=${() => turn(cursors.slice(0, -1))}>${labels[0]}</button>
    <span class="soft">${t("page", { number: cursors.length + 1 })}</span>
    <button type="button" disabled=${next == null} onClick=${() => turn([...cursors, next])}>${labels[1]}</button>
  </div>`;
  return html`<div ref=${holder} tabindex="-1"><${Loaded} from=${page}>${(found) => [
    found.data.length ? children(found.data) : empty && html`<${Empty}>${empty}<//>`,
    (found.next != null || cursors.length > 0) && pager(found.next),
  ]}<//></div>`;
}

// A form of filters, whose values are applied together.
export function Filters({ onApply, action = t("filter"), children }) {
  function apply(typed) {
    const entries = Object.entries(typed).map(([name, value]) => [name, trimmed(value)]);
    onApply(Object.fromEntries(entries));
  }
  return html`<div role="search"><${Form} action=${action} kind="plain" onSubmit=${apply}>${children}<//></div>`;
}

export function PeriodFields({ filters }) {
  return html`<${Field} name="since" type="datetime-local" label=${t("since")} value=${filters.since} />
    <${Field} name="until" type="datetime-local" label=${t("until")} value=${filters.until} />`;
}

// Those fields are in the browser's zone.
export const periodOf = ({ since, until }) => ({ since: since && new Date(since).toISOString(), until: until && new Date(until).toISOString() });

// Both days are included.
export function DayFields({ days }) {
  return html`<${Field} name="since" type="date" label=${t("since")} value=${days.since} />
    <${Field} name="until" type="date" label=${t("until")} value=${days.until} />`;
}
