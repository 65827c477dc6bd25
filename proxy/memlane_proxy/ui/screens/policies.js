// A tenant's policies, and what one would learn from a sample chat.

import { service, session } from "../api.js";
import { ask, Button, Field, Form, Tick } from "../parts/controls.js";
import { TYPES } from "../parts/items.js";
import { Empty, Heading, linkTo, List, Loaded, Row, Tag } from "../parts/lists.js";
import { chosenModel, ModelFields, providerHeaders } from "../parts/model.js";
import { checkedName, CODING } from "../parts/names.js";
import { changed, notify, useLoad } from "../state.js";
import { html, useRef, useState } from "../view.js";
import { joined, t } from "../words.js";

const SOURCES = ["user", "assistant", "tool"], MARKS = ["keep_actions", "coding", "fiction", "speaker_prefixes"], MAIN_SPACE = '""';
const NEW = { instructions: "", types: TYPES, learn_from: ["user"], keep_actions: true, keep_patterns: [], read_spaces: [] };
const DRAFT = "policy draft ";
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

// Returns a policy with its version. One that is not saved has no version.
async function savedAs(name) {
  try {
    const response = await service.request("GET", pathOf(name));
    return { policy: await response.json(), version: response.headers.get("etag") };
  } catch (error) {
    if (error.status === 404) return { policy: NEW, version: null };
    throw error;
  }
}

// A draft is what was typed and not saved, with the version that it began from. It lasts as long as the tab.
const drafts = {
  get: (name) => JSON.parse(session.getItem(DRAFT + name)),
  set: (name, draft) => session.setItem(DRAFT + name, JSON.stringify(draft)),
  drop: (name) => session.removeItem(DRAFT + name),
  names: () => Object.keys(session).filter((key) => key.startsWith(DRAFT)).map((key) => key.slice(DRAFT.length)),
};

// Saves a policy over the version that the editor has seen, and asks first if there is another. Resolves to whether it did.
async function saveOver(version, name, policy) {
  function put(over) {
    return service.send("PUT", pathOf(name), policy, over ? { "If-Match": over } : { "If-None-Match": "*" });
  }
  try {
    await put(version);
    return true;
  } catch (error) {
    if (error.status !== 412) throw error;
  }

  const theirs = await savedAs(name);
  const run = () => put(theirs.version);
  if (!theirs.version) {
    return ask({ title: t("policies.conflictTitle"), body: html`<p>${t("policies.wasDeleted")}</p>`, action: t("save"), run });
  }
  const body = html`<p>${t("policies.conflict")}</p>
    <div class="preview" role="region" aria-label=${name} tabindex="0">
      <fieldset class="stack" disabled><${PolicyFields} policy=${theirs.policy} /></fieldset>
    </div>`;
  return ask({ title: t("policies.conflictTitle"), body, action: t("policies.replace"), kind: "danger", run });
}

function PolicyFields({ policy }) {
  const ticks = (field, values, kind) => html`<fieldset><legend>${t(`policies.${field}`)}</legend>
    ${values.map((value) => html`<${Tick} name=${field} value=${value} label=${t(`${kind}.${value}`)} checked=${policy[field].includes(value)} />`)}
  </fieldset>`;
  return html`<${Field} name="instructions" rows="4" label=${t("policies.instructions")} value=${policy.instructions} />
    ${ticks("types", TYPES, "type")}
    ${ticks("learn_from", SOURCES, "role")}
    ${MARKS.map((mark) => html`<${Tick} name=${mark} label=${t(`policies.${mark}`)} checked=${policy[mark]} />`)}
    <${Field} name="keep_patterns" rows="2" label=${t("policies.keep_patterns")} value=${policy.keep_patterns.join("\n")} />
    <${Field} name="read_spaces" rows="2" label=${t("policies.read_spaces")} value=${policy.read_spaces.map((space) => space || MAIN_SPACE).join("\n")} />`;
}

function Editor({ name }) {
  const holder = useRef();
  const current = () => policyIn(holder.current.querySelector("form"));
  // Counting a revision loads the policy again, and fills the fields afresh.
  const [revision, setRevision] = useState(0);
  const [isChanged, setIsChanged] = useState(Boolean(drafts.get(name)));
  const found = useLoad(() => savedAs(name), [revision]);

  function dropDraft() {
    drafts.drop(name);
    setIsChanged(false);
    setRevision(revision + 1);
  }

  function fields(saved) {
    const { policy, version } = drafts.get(name) ?? saved;
    function keepDraft() {
      drafts.set(name, { policy: current(), version });
      setIsChanged(true);
    }
    async function save(typed) {
      const newName = checkedName(typed.name ?? name);
      if (!(await saveOver(newName === name ? version : null, newName, current()))) return;
      notify(t("saved"));
      dropDraft();
      if (newName === name) return;
      drafts.drop(newName);
      location.replace(linkTo("policies", newName));
    }
    const discard = isChanged && html`<${Button} onClick=${dropDraft}>${t("policies.discard")}<//>`;
    return html`<section ref=${holder} onInput=${keepDraft}>
      ${!saved.version && html`<p class="soft">${t("policies.unsaved")}</p>`}
      <${Form} layout="stack" action=${t("save")} onSubmit=${save} beside=${discard}>
        ${!saved.version && html`<${Field} name="name" label=${t("name")} value=${name} required />`}
        <${PolicyFields} policy=${policy} />
      <//>
    </section>`;
  }

  return html`<a class="back" href="#policies">${t("policies.back")}</a>
    <${Heading} title=${name} />
    <div class="columns"><${Loaded} from=${found}>${fields}<//><${Trial} policy=${current} /></div>`;
}

async function remove(caller, { name, fiction }) {
  const hint = t(fiction ? "policies.deleteStoryHint" : "policies.deleteHint", { name, tenant: caller.tenant });
  const run = () => service.send("DELETE", pathOf(name));
  if (!(await ask({ title: t("policies.deleteTitle", { name }), body: html`<p>${hint}</p>`, action: t("delete"), kind: "danger", run }))) return;
  drafts.drop(name);
  changed();
}

function Listing({ caller, policies }) {
  const draftNames = drafts.names();
  const names = [...new Set([...policies.map(({ name }) => name), ...draftNames])];

  function row(name) {
    const saved = policies.find((policy) => policy.name === name);
    const tag = draftNames.includes(name) && html`<${Tag}>${t("policies.draft")}<//>`;
    return html`<${Row} key=${name} text=${html`<a href=${linkTo("policies", name)}>${name}</a>`} meta=${[tag, saved?.instructions]}>
      ${saved && html`<${Button} kind="danger" onClick=${() => remove(caller, saved)}>${t("delete")}<//>`}
    <//>`;
  }
  return html`<${Heading} title=${t("policies.title")} hint=${t("policies.hint")} />
    <${Form} action=${t("policies.new")} onSubmit=${({ name }) => (location.hash = linkTo("policies", checkedName(name)))}>
      <${Field} name="name" label=${t("name")} value=${policies.length ? "" : "default"} required maxlength="64" />
    <//>
    ${names.length ? html`<${List}>${names.map(row)}<//>` : html`<${Empty}>${t("policies.empty")}<//>`}
    ${!names.includes(CODING) && html`<p class="soft"><a href=${linkTo("policies", CODING)}>${CODING}</a>: ${t("policies.builtIn")}</p>`}`;
}

function AllPolicies({ caller }) {
  const found = useLoad(() => service.get("/policies"));
  return html`<${Loaded} from=${found}>${({ data }) => html`<${Listing} caller=${caller} policies=${data} />`}<//>`;
}

export function Policies({ caller, part }) {
  return part ? html`<${Editor} name=${part} />` : html`<${AllPolicies} caller=${caller} />`;
}
