// Items, with all that can be done to one.

import { changed, notify } from "../state.js";
import { html } from "../view.js";
import { day, joined, named, quantity, t } from "../words.js";
import { ask, Button, Field, Form, Select } from "./controls.js";
import { forget } from "./forgetting.js";
import { linkTo, List, Pages, Row, Tag } from "./lists.js";

export const TYPES = ["rule", "attribute", "preference", "relationship", "skill", "event"];
const REPEATS = ["daily", "weekly", "monthly", "yearly"];
export const typeOptions = () => TYPES.map((type) => [type, t(`type.${type}`)]);

async function change(api, item, changes) {
  await api.send("PATCH", `/items/${item.id}`, changes);
  changed();
}

export function edit(api, item) {
  const hasAmount = item.list || item.amount !== null || item.amount_unchecked;
  const hasDays = item.list || item.date || item.type === "event";
  const repeatOptions = [["", t("repeats.never")], ...REPEATS.map((each) => [each, t(`repeats.${each}`)])];
  const body = html`<${Field} name="text" label=${t("item.text")} rows="3" value=${item.text} required />
    <${Select} name="type" label=${t("item.type")} value=${item.type} options=${typeOptions()} />
    ${hasDays && html`<div class="row">
      <${Field} name="date" type="date" label=${t("item.date")} value=${item.date} />
      <${Field} name="until" type="date" label=${t("item.lastDay")} value=${item.until} />
      <${Select} name="repeats" label=${t("item.repeats")} value=${item.repeats ?? ""} options=${repeatOptions} />
    </div>`}
    ${(hasAmount || hasDays) && html`<div class="row">
      <${Field} name="list" label=${t("item.list")} value=${item.list} maxlength="80" />
      <${Field} name="amount" type="number" step="any" label=${t("item.amount")} value=${item.amount} />
      <${Field} name="unit" label=${t("item.unit")} value=${item.unit} maxlength="24" />
    </div>`}`;

  // Only what was changed is sent, so that a new text can bring its own day or amount.
  function run({ text, type, ...fields }) {
    const changes = { text, type };
    for (const [name, value] of Object.entries(fields)) {
      if (value === String(item[name] ?? "")) continue;
      changes[name] = value === "" ? null : value;
    }
    if (changes.amount) changes.amount = Number(changes.amount);
    return change(api, item, changes);
  }
  return ask({ title: t("item.editTitle"), body, action: t("save"), run });
}

async function tickOff(api, item) {
  await change(api, item, { done: true });
  notify(t("item.tickedOff"));
}

// The days on which it happens, or else the day on which it was said.
function whenOf(item, zone, { date, until } = item) {
  if (!date) return day(item.valid_from, zone);
  return until && until > date ? t("item.period", { from: day(date), until: day(until) }) : day(date);
}

// What held, and when: newest first.
export function Versions({ api, versions }) {
  const when = (item) => day(item.valid_from, api.zone);
  const period = (item) => (item.valid_until ? t("item.period", { from: when(item), until: day(item.valid_until, api.zone) }) : t("item.since", { from: when(item) }));
  return html`<ol class="versions">${versions.map((item) => html`<li class=${item.status !== "current" && "past"}>
    <div class="text" dir="auto">${item.text}</div><div class="meta">${period(item)}</div>
  </li>`)}</ol>`;
}

export async function showHistory(api, item) {
  const [sources, history] = await Promise.all(["sources", "history"].map((part) => api.get(`/items/${item.id}/${part}`)));
  const versions = history.data.filter((each) => ["current", "superseded"].includes(each.status));
  const source = (each) => html`<${Row} text=${each.content} meta=${joined(each.name || named("role", each.role), day(each.created_at, api.zone))}>
    ${each.role !== "note" && html`<a href=${linkTo("conversations", each.conversation, each.id)}>${t("search.open")}</a>`}
  <//>`;
  const body = html`<div class="preview" role="region" aria-label=${t("item.history")} tabindex="0">
    <${Versions} api=${api} versions=${versions} /><h3>${t("item.sources")}</h3><${List}>${sources.data.map(source)}<//>
  </div>`;
  await ask({ title: t("item.history"), body });
}

// The switch for what is private is shown only where `isPrivate` is known. `time` is one time that the item happens.
export function ItemRow({ api, item, isPrivate, time, after }) {
  const isCurrent = item.status === "current", isOpen = !(item.locked && api.isOwner);
  const expiry = item.expires_at && !item.pinned && !item.date && t(new Date(item.expires_at) < new Date() ? "item.passed" : "item.until", { day: day(item.expires_at, api.zone) });
  const ended = !isCurrent && item.valid_until && t("item.ended", { day: day(item.valid_until, api.zone) });
  const isProvisional = isCurrent && !item.confirmed;
  const doubt = isProvisional && t(item.type === "rule" && !item.followed ? "item.notFollowed" : "item.provisional");
  const tags = [...["pinned", "locked", "fiction", "claim"].map((mark) => item[mark] && t(`item.${mark}`)), doubt, item.speaker, item.key, item.list, item.project];
  const amount = item.amount_unchecked ? t("item.unchecked") : item.amount !== null && quantity(item.amount, item.unit);
  const isTask = item.list && item.amount === null && !item.amount_unchecked && !(item.date && item.date < item.valid_from.slice(0, 10));
  const wasTickedOff = item.status === "superseded" && !item.successor && item.valid_until !== item.valid_from;
  const meta = [tags.map((tag) => tag && html`<${Tag}>${tag}<//>`), joined(whenOf(item, api.zone, time), item.repeats && t(`repeats.${item.repeats}`), amount, ended || expiry)];
  return html`<${Row} text=${item.text} meta=${meta} kind=${!isCurrent && "past"} after=${after}>
    ${isOpen && isPrivate !== undefined && html`<${Button} kind="switch" role="switch" aria-checked=${isPrivate}
      onClick=${() => change(api, item, { private: !isPrivate })}>${t("item.private")}<//>`}
    ${isOpen && isCurrent && isTask && html`<${Button} onClick=${() => tickOff(api, item)}>${t("item.done")}<//>`}
    ${isOpen && item.list && wasTickedOff && html`<${Button} onClick=${() => change(api, item, { done: false })}>${t("item.reopen")}<//>`}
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
