// A tenant's policies, and what one would learn from a sample chat.

import { service } from "../api.js";
import { ask, Button, Field, Form, Tick } from "../parts/controls.js";
import { TYPES } from "../parts/items.js";
import { Empty, Heading, linkTo, List, Loaded, Row, Tag } from "../parts/lists.js";
import { chosenModel, ModelFields, providerHeaders } from "../parts/model.js";
import { changed, notify, useLoad } from "../state.js";
import { html, useRef, useState } from "../view.js";
import { joined, t } from "../words.js";

const SOURCES = ["user", "assistant", "tool"], MARKS = ["keep_actions", "coding", "fiction", "speaker_prefixes"], MAIN_SPACE = '""';
const NEW = { instructions: "", types: TYPES, learn_from: ["user"], keep_actions: true, keep_patterns: [], read_spaces: [] };
const CODING = "coding";
const pathOf = (name) => `/policies/${encodeURIComponent(name)}`;
const linesOf = (text) => text.split(/\r?\n/).filter((line) => line.trim());

function policyIn(form) {
  const values = new FormData(form);
  return {
    instructions: values.get("instructions"),
    types: values.getAll("types"),
    learn_from: values.getAll("learn_from"),
    keep_patterns: linesOf(values.get("keep_patterns")),
    read_spaces: linesOf(values.get("read_spaces")).map((space) => (space === MAIN_SPACE ? "" : space)),
    ...Object.fromEntries(MARKS.map((mark) => [mark, values.has(mark)])),
  };
}

// A line is the user's, unless it opens with the assistant's label.
function messageOf(line) {
  const [, label, rest] = line.match(/^\s*([^:：]+)[:：]\s*(.+)/) ?? [];
  const role = ["user", "assistant"].find((each) => [each, t(`role.${each}`).toLowerCase()].includes(label?.toLowerCase()));
  return role ? { role, content: rest } : { role: "user", content: line };
}

function Trial({ policy }) {
  const [result, setResult] = useState();
  async function run({ sample }) {
    setResult();
    const body = { policy: policy(), messages: linesOf(sample).map(messageOf), model: chosenModel() || null };
    setResult(await service.send("POST", "/policies/try", body, providerHeaders()));
  }
  const tags = (item) => [t(`type.${item.type}`), item.speaker, item.private && t("item.private")].map((tag) => tag && html`<${Tag}>${tag}<//>`);
  const learnt = (item) => html`<${Row} text=${item.text} meta=${[tags(item), item.quote !== item.text && `“${item.quote}”`]} />`;
  const dropped = ({ text, quote, check }) => html`<${Row} kind="past" text=${text || quote} meta=${joined(t(`check.${check}`), text && quote && `“${quote}”`)} />`;
  return html`<section class="card"><h2>${t("policies.try")}</h2><p class="soft">${t("policies.tryHint")}</p>
    <${ModelFields} />
    <${Form} layout="stack" action=${t("policies.run")} kind="plain" onSubmit=${run}>
      <${Field} name="sample" rows="5" label=${t("policies.sample")} value=${t("policies.example")} required />
    <//>
    <div aria-live="polite">${result && html`<h3>${t("policies.learnt")}</h3>
      ${result.items.length ? html`<${List}>${result.items.map(learnt)}<//>` : html`<${Empty}>${t("policies.nothingLearnt")}<//>`}
      ${!result.used_model && html`<p class="meta">${t("policies.noModel")}</p>`}
      ${result.dropped.length > 0 && html`<h3>${t("policies.dropped")}</h3><${List}>${result.dropped.map(dropped)}<//>`}
      <h3>${t("policies.stored")}</h3><ul class="quotes">${result.messages.map((text) => html`<li class="text" dir="auto">${text}</li>`)}</ul>`}</div>
  </section>`;
}

function Editor({ name, policy }) {
  const holder = useRef(), current = () => policyIn(holder.current.querySelector("form"));
  async function save() {
    await service.send("PUT", pathOf(name), current());
    notify(t("saved"));
    changed();
  }
  const ticks = (field, values, kind) => html`<fieldset><legend>${t(`policies.${field}`)}</legend>
    ${values.map((value) => html`<${Tick} name=${field} value=${value} label=${t(`${kind}.${value}`)} checked=${policy[field].includes(value)} />`)}
  </fieldset>`;
  return html`<a class="back" href="#policies">${t("policies.back")}</a>
    <${Heading} title=${name} hint=${policy === NEW && t("policies.unsaved")} />
    <div class="columns">
      <section ref=${holder}><${Form} layout="stack" action=${t("save")} onSubmit=${save}>
        <${Field} name="instructions" rows="4" label=${t("policies.instructions")} value=${policy.instructions} />
        ${ticks("types", TYPES, "type")}
        ${ticks("learn_from", SOURCES, "role")}
        ${MARKS.map((mark) => html`<${Tick} name=${mark} label=${t(`policies.${mark}`)} checked=${policy[mark]} />`)}
        <${Field} name="keep_patterns" rows="2" label=${t("policies.keep_patterns")} value=${policy.keep_patterns.join("\n")} />
        <${Field} name="read_spaces" rows="2" label=${t("policies.read_spaces")} value=${policy.read_spaces.map((space) => space || MAIN_SPACE).join("\n")} />
      <//></section>
      <${Trial} policy=${current} />
    </div>`;
}

function Listing({ caller, policies }) {
  async function remove({ name }) {
    const body = html`<p>${t("policies.deleteHint", { name, tenant: caller.tenant })}</p>`, run = () => service.send("DELETE", pathOf(name));
    if (await ask({ title: t("policies.deleteTitle", { name }), body, action: t("delete"), kind: "danger", run })) changed();
  }
  const row = (policy) => html`<${Row} key=${policy.name} text=${html`<a href=${linkTo("policies", policy.name)}>${policy.name}</a>`} meta=${policy.instructions}>
    <${Button} kind="danger" onClick=${() => remove(policy)}>${t("delete")}<//>
  <//>`;
  return html`<${Heading} title=${t("policies.title")} hint=${t("policies.hint")} />
    <${Form} action=${t("policies.new")} onSubmit=${({ name }) => (location.hash = linkTo("policies", name.trim()))}>
      <${Field} name="name" label=${t("name")} value=${policies.length ? "" : "default"} required maxlength="64" />
    <//>
    ${policies.length ? html`<${List}>${policies.map(row)}<//>` : html`<${Empty}>${t("policies.empty")}<//>`}
    ${!policies.some(({ name }) => name === CODING) && html`<p class="soft"><a href=${linkTo("policies", CODING)}>${CODING}</a>: ${t("policies.builtIn")}</p>`}`;
}

export function Policies({ caller, part }) {
  const found = useLoad(() => Promise.all([service.get("/policies"), service.get(pathOf(CODING))]));
  return html`<${Loaded} from=${found}>${([{ data }, coding]) => (part
    ? html`<${Editor} name=${part} policy=${part === CODING ? coding : (data.find(({ name }) => name === part) ?? NEW)} />`
    : html`<${Listing} caller=${caller} policies=${data} />`)}<//>`;
}
