// Making and revoking keys.

import { service, session, trimmed } from "../api.js";
import { ask, Button, Field, Form, Select, Tick } from "../parts/controls.js";
import { Empty, Heading, Loaded, Table } from "../parts/lists.js";
import { changed, notify, useLoad } from "../state.js";
import { html } from "../view.js";
import { joined, moment, t } from "../words.js";

async function create(caller, { name, tenant, user, role }, form) {
  if (caller.open && !(await ask({ title: t("keys.endOpenTitle"), body: html`<p>${t("keys.endOpen")}</p>`, action: t("create") }))) return;
  if (!trimmed(tenant)) throw new Error(t("keys.noTenant"));
  if (user && !trimmed(user)) throw new Error(t("keys.noUser"));
  const { key } = await service.send("POST", "/keys", { name: name.trim(), tenant: trimmed(tenant), user: trimmed(user) || null, role });
  if (caller.open) session.secret = key;
  form.reset();
  const body = html`<${Field} label=${t("keys.shownOnce")} value=${key} readonly onFocus=${(event) => event.target.select()} />`;
  await ask({ title: t("keys.copyTitle"), body });
  changed();
}

async function revoke(caller, key) {
  const { data: all } = await service.get("/keys");
  const isLastAdmin = key.role === "admin" && !all.some((each) => each.id !== key.id && each.tenant === key.tenant && each.role === "admin" && !each.revoked_at);
  const body = html`<p>${joined(key.id, key.tenant, key.user, key.role)}</p><p>${t("keys.revokeHint")}</p>
    ${key.id === caller.key_id && html`<p class="warning">${t("keys.own")}</p>`}
    ${isLastAdmin && html`<p class="warning">${t("keys.lastAdmin", key)}</p><${Tick} required label=${t("keys.lastAdminAnyway")} />`}`;
  const run = () => service.send("DELETE", `/keys/${key.id}`);
  if (await ask({ title: t("keys.revokeTitle", { name: key.name ?? key.id }), body, action: t("keys.revoke"), kind: "danger", run })) (notify(t("keys.revoked")), changed());
}

export function Keys({ caller }) {
  const found = useLoad(() => service.get("/keys"));
  // The first key ends open mode, and the page goes on with it.
  const roles = (caller.open ? ["admin"] : ["manage", "chat", "admin"]).map((role) => [role, t(`keyRole.${role}`)]);
  const columns = [
    [t("name"), (key) => html`<div class="text">${key.name}</div><div class="meta">${key.id}</div>`],
    [t("tenant"), (key) => key.tenant],
    [t("user"), (key) => key.user],
    [t("keys.role"), (key) => key.role],
    [t("keys.created"), (key) => moment(key.created_at)],
    [t("keys.lastUsed"), (key) => (key.last_used_at ? moment(key.last_used_at) : "–")],
    ["", (key) => (key.revoked_at ? t("keys.revokedAt", { at: moment(key.revoked_at) })
      : html`<div class="actions"><${Button} kind="danger" onClick=${() => revoke(caller, key)}>${t("keys.revoke")}<//></div>`)],
  ];
  return html`<${Heading} title=${t("keys.title")} hint=${t("keys.hint")} />
    <${Form} key=${caller.open} action=${t("create")} onSubmit=${(values, form) => create(caller, values, form)}>
      <${Field} name="name" label=${t("name")} maxlength="256" />
      <${Field} name="tenant" label=${t("tenant")} value=${caller.tenant} required readonly=${caller.open} />
      <${Field} name="user" label=${t("keys.user")} readonly=${caller.open} />
      <${Select} name="role" label=${t("keys.role")} options=${roles} />
    <//>
    <${Loaded} from=${found}>${({ data }) => (data.length
      ? html`<${Table} label=${t("keys.title")} columns=${columns} rows=${data.toReversed()} />`
      : html`<${Empty}>${t("keys.empty")}<//>`)}<//>`;
}
