// Items, with all that can be done to one.

import { changed, notify } from "../state.js";
import { html } from "../view.js";
import { day, joined, named, t } from "../words.js";
import { ask, Button, Field, Form, Select } from "./controls.js";
import { forget } from "./forgetting.js";
import { List, Pages, Row, Tag } from "./lists.js";

export const TYPES = ["rule", "attribute", "preference", "relationship", "skill", "event"];
export const typeOptions = () => TYPES.map((type) => [type, t(`type.${type}`)]);

async function change(api, item, changes) {
  await api.send("PATCH", `/items/${item.id}`, changes);
  changed();
}

function edit(api, item) {
  const body = html`<${Field} name="text" label=${t("item.text")} rows="3" value=${item.text} required />
    <${Select} name="type" label=${t("item.type")} value=${item.type} options=${typeOptions()} />`;
  return ask({ title: t("item.editTitle"), body, action: t("save"), run: (values) => change(api, item, values) });
}

// What held, and when: newest first.
export function Versions({ api, versions }) {
  const when = (item) => day(item.valid_from, api.zone);
  const period = (item) => (item.valid_until ? t("item.period", { from: when(item), until: day(item.valid_until, api.zone) }) : t("item.since", { from: when(item) }));
  return html`<ol class="versions">${versions.map((item) => html`<li class=${item.status !== "current" && "past"}>
    <div class="text" dir="auto">${item.text}</div><div class="meta">${period(item)}</div>
  </li>`)}</ol>`;
}

async function showHistory(api, item) {
  const [sources, history] = await Promise.all(["sources", "history"].map((part) => api.get(`/items/${item.id}/${part}`)));
  const versions = history.data.filter((each) => ["current", "superseded"].includes(each.status));
  const source = (each) => html`<${Row} text=${each.content} meta=${joined(each.name || named("role", each.role), day(each.created_at, api.zone))} />`;
  const body = html`<div class="preview" role="region" aria-label=${t("item.history")} tabindex="0">
    <${Versions} api=${api} versions=${versions} /><h3>${t("item.sources")}</h3><${List}>${sources.data.map(source)}<//>
  </div>`;
  await ask({ title: t("item.history"), body });
}

// The switch for what is private is shown only where `isPrivate` is known.
export function ItemRow({ api, item, isPrivate, after }) {
  const isCurrent = item.status === "current", isOpen = !(item.locked && api.isOwner);
  const expiry = item.expires_at && !item.pinned && t(new Date(item.expires_at) < new Date() ? "item.passed" : "item.until", { day: day(item.expires_at, api.zone) });
  const ended = !isCurrent && item.valid_until && t("item.ended", { day: day(item.valid_until, api.zone) });
  const isProvisional = isCurrent && !item.confirmed;
  const doubt = isProvisional && t(item.type === "rule" && !item.followed ? "item.notFollowed" : "item.provisional");
  const tags = [...["pinned", "locked", "fiction", "claim"].map((mark) => item[mark] && t(`item.${mark}`)), doubt, item.speaker, item.key];
  const meta = [tags.map((tag) => tag && html`<${Tag}>${tag}<//>`), joined(day(item.valid_from, api.zone), item.date_note, ended || expiry)];
  return html`<${Row} text=${item.text} meta=${meta} kind=${!isCurrent && "past"} after=${after}>
    ${isOpen && isPrivate !== undefined && html`<${Button} kind="switch" role="switch" aria-checked=${isPrivate}
      onClick=${() => change(api, item, { private: !isPrivate })}>${t("item.private")}<//>`}
    ${isProvisional && html`<${Button} onClick=${() => change(api, item, { confirmed: true })}>${t("item.confirm")}<//>`}
    ${isOpen && isCurrent && html`<${Button} onClick=${() => change(api, item, { pinned: !item.pinned })}>${t(item.pinned ? "item.unpin" : "item.pin")}<//>
      <${Button} onClick=${() => edit(api, item)}>${t("edit")}<//>`}
    <${Button} onClick=${() => showHistory(api, item)}>${t("item.history")}<//>
    ${isOpen && html`<${Button} kind="danger" onClick=${() => forget(api, "item", item.id)}>${t("forget")}<//>`}
  <//>`;
}

export function ItemPages({ api, query, empty }) {
  const row = (item) => html`<${ItemRow} key=${item.id} api=${api} item=${item} isPrivate=${api.shared ? undefined : item.taken_for_private} />`;
  return html`<${Pages} api=${api} path="/items" query=${query} empty=${empty}>${(rows) => html`<${List}>${rows.map(row)}<//>`}<//>`;
}

export function AddItem({ api }) {
  async function add(values, form) {
    await api.send("POST", "/items", values);
    form.elements.text.value = "";
    notify(t("item.added"));
    changed();
  }
  return html`<${Form} action=${t("item.add")} onSubmit=${add}>
    <${Field} name="text" label=${t("item.new")} required />
    <${Select} name="type" label=${t("item.type")} value="attribute" options=${typeOptions()} />
  <//>`;
}
