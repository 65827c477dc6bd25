// Making and revoking keys.

import { service, session, trimmed } from "../api.js";
import { ask, Button, Field, Form, Select, Tick } from "../parts/controls.js";
import { Empty, Heading, Loaded, Table } from "../parts/lists.js";
import { namesIn, PolicyField, policyNames, SharedField } from "../parts/names.js";
import { changed, notify, useLoad } from "../state.js";
import { html, useRef, useState } from "../view.js";
import { joined, moment, t } from "../words.js";

const hasExpired = (key) => Boolean(key.expires_at) && 1000 * key.expires_at <= Date.now();

function NewKey({ secret }) {
  const holder = useRef();
  const [outcome, setOutcome] = useState("");
  async function copy() {
    holder.current.querySelector("input").select();
    try {
      await navigator.clipboard.writeText(secret);
      setOutcome(t("keys.copied"));
    } catch {
      // A page that came over plain HTTP has no `navigator.clipboard`.
      setOutcome(document.execCommand("copy") ? t("keys.copied") : t("keys.copyByHand"));
    }
  }
  return html`<div class="row" ref=${holder}>
      <${Field} label=${t("keys.shownOnce")} value=${secret} readonly onFocus=${(event) => event.target.select()} />
      <${Button} kind="primary" onClick=${copy}>${t("keys.copy")}<//>
    </div>
    <p class="soft" aria-live="polite">${outcome}</p>`;
}

// Returns the body of the request for the key that the form describes.
async function wantedKey(caller, typed) {
  const wanted = {
    name: typed.name.trim(),
    tenant: trimmed(typed.tenant),
    user: trimmed(typed.user) || null,
    role: typed.role,
    policy: trimmed(typed.policy) || null,
    shared: namesIn(typed.shared),
  };
  if (!wanted.tenant) throw new Error(t("keys.noTenant"));
  if (typed.user && !wanted.user) throw new Error(t("keys.noUser"));

  // With a mistyped policy, the key's chats would be learnt under the default. Another tenant's cannot be listed.
  const canCheckPolicy = wanted.policy && wanted.tenant === caller.tenant;
  if (canCheckPolicy && !(await policyNames()).includes(wanted.policy)) throw new Error(t("error.unknown_policy"));

  if (typed.lastDay) {
    const end = new Date(`${typed.lastDay}T23:59:59`);
    if (end < new Date()) throw new Error(t("keys.pastDay"));
    wanted.expires_at = end.toISOString();
  }
  return wanted;
}

async function create(caller, typed, form) {
  const wanted = await wantedKey(caller, typed);
  if (caller.open && !(await ask({ title: t("keys.endOpenTitle"), body: html`<p>${t("keys.endOpen")}</p>`, action: t("create") }))) return;
  const { key } = await service.send("POST", "/keys", wanted);
  if (caller.open) session.secret = key;
  form.reset();
  await ask({ title: t("keys.copyTitle"), body: html`<${NewKey} secret=${key} />` });
  changed();
}

function roleOf(key) {
  const policy = key.policy && t("keys.policy", { name: key.policy });
  const shared = key.shared?.length && t("keys.shared", { names: key.shared.join(", ") });
  return html`<div>${key.role}<div class="meta">${joined(policy, shared)}</div></div>`;
}

function expiryOf(key) {
  if (!key.expires_at) return "–";
  const at = moment(key.expires_at);
  return hasExpired(key) ? t("keys.expiredAt", { at }) : at;
}

async function revoke(caller, key) {
  const { data: all } = await service.get("/keys");
  const isLastAdmin = key.role === "admin" && !all.some((each) => each.id !== key.id && each.tenant === key.tenant && each.role === "admin" && !each.revoked_at && !hasExpired(each));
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
    [t("name"), (key) => html`<div><div class="text">${key.name}</div><div class="meta id">${key.id}</div></div>`],
    [t("tenant"), (key) => key.tenant],
    [t("user"), (key) => key.user],
    [t("keys.role"), roleOf],
    [t("keys.created"), (key) => moment(key.created_at)],
    [t("keys.lastUsed"), (key) => (key.last_used_at ? moment(key.last_used_at) : "–")],
    [t("keys.expires"), expiryOf],
    ["", (key) => (key.revoked_at ? t("keys.revokedAt", { at: moment(key.revoked_at) })
      : html`<div class="actions"><${Button} kind="danger" onClick=${() => revoke(caller, key)}>${t("keys.revoke")}<//></div>`)],
  ];
  return html`<${Heading} title=${t("keys.title")} hint=${t("keys.hint")} />
    <${Form} key=${caller.open} action=${t("create")} onSubmit=${(values, form) => create(caller, values, form)}>
      <${Field} name="name" label=${t("name")} maxlength="256" />
      <${Field} name="tenant" label=${t("tenant")} value=${caller.tenant} required readonly=${caller.open} />
      <${Field} name="user" label=${t("keys.user")} readonly=${caller.open} />
      <${Select} name="role" label=${t("keys.role")} options=${roles} />
      <${PolicyField} />
      <${SharedField} readonly=${caller.open} />
      <${Field} name="lastDay" type="date" label=${t("keys.lastDay")} max="9998-12-31" readonly=${caller.open} />
    <//>
    <${Loaded} from=${found}>${({ data }) => (data.length
      ? html`<${Table} label=${t("keys.title")} columns=${columns} rows=${data.toReversed()} />`
      : html`<${Empty}>${t("keys.empty")}<//>`)}<//>`;
}
