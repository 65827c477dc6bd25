// A user's conversations, and one of them to read.

import { Button, Field, Select } from "../parts/controls.js";
import { forget } from "../parts/forgetting.js";
import { Hits } from "../parts/hits.js";
import { Empty, Filters, Heading, linkTo, List, Loaded, Pages, Row, Tag } from "../parts/lists.js";
import { useKept, useLoad } from "../state.js";
import { html } from "../view.js";
import { day, joined, moment, named, t } from "../words.js";

const LONGEST_TITLE = 90;

function titleOf({ opening, id }) {
  const letters = [...(opening.replace(/\s+/g, " ").trim() || id)];
  return letters.slice(0, LONGEST_TITLE).join("") + (letters.length > LONGEST_TITLE ? "…" : "");
}

function about(api, conversation) {
  const days = [...new Set([conversation.first_at, conversation.last_at].map((time) => day(time, api.zone)))];
  return [conversation.topics.map((topic) => html`<${Tag}>${topic}<//>`), joined(days.join(" – "), t("messages", { count: conversation.messages }))];
}

function remove(api, conversation) {
  const whole = html`<h3>${t("conversations.whole")}</h3><${List}><${Row} text=${titleOf(conversation)} meta=${about(api, conversation)} /><//>`;
  return forget(api, "conversation", conversation.id, whole);
}

function Conversation({ api, id }) {
  const found = useLoad(() => api.get("/conversations", { conversation: id }));
  const message = (each) => html`<${Row} key=${each.id} text=${each.content} meta=${[
    each.retired_at && html`<${Tag}>${t("conversations.retired")}<//>`,
    joined(each.name || named("role", each.role), moment(each.created_at, api.zone)),
  ]} kind=${each.role}><${Button} kind="danger" onClick=${() => forget(api, "message", each.id)}>${t("forget")}<//><//>`;
  const removeAndLeave = async (conversation) => (await remove(api, conversation)) && (location.hash = "conversations");
  return html`<a class="back" href="#conversations">${t("conversations.back")}</a>
    <${Loaded} from=${found}>${({ data: [conversation] }) => !conversation ? html`<${Empty}>${t("conversations.nothingLeft")}<//>` : html`
      <${Heading} title=${titleOf(conversation)} />
      <p class="meta">${about(api, conversation)}</p>
      ${conversation.summary && html`<p class="card text" dir="auto">${conversation.summary}</p>`}
      <p><${Button} kind="danger" onClick=${() => removeAndLeave(conversation)}>${t("conversations.delete")}<//></p>
      <${Pages} api=${api} path="/messages" query=${{ conversation: id, limit: 100 }} labels=${[t("later"), t("earlier")]}>
        ${(rows) => html`<${List}>${rows.toReversed().map(message)}<//>`}
      <//>`}<//>`;
}

function Listing({ api }) {
  const [filters, setFilters] = useKept(`conversations ${api.id}`, {}), topics = useLoad(() => api.get("/topics")).data?.data ?? [];
  const summary = (each) => each.summary && html`<div class="text soft" dir="auto">${each.summary}</div>`;
  const row = (each) => html`<${Row} key=${each.id} text=${html`<a href=${linkTo("conversations", each.id)}>${titleOf(each)}</a>`}
    below=${summary(each)} meta=${about(api, each)}><${Button} kind="danger" onClick=${() => remove(api, each)}>${t("delete")}<//><//>`;
  const options = [["", t("all")], ...topics.map((topic) => [String(topic.id), topic.name])];
  return html`<${Heading} title=${t("conversations.title")} hint=${t("conversations.hint")} />
    <${Filters} action=${t("search.title")} onApply=${({ q }) => setFilters({ q: q.trim() })}>
      <${Field} name="q" type="search" label=${t("search.field")} value=${filters.q} maxlength="2000" />
    <//>
    ${topics.length > 0 && !filters.q && html`<div class="row"><${Select} label=${t("conversations.topic")} value=${filters.topic} options=${options}
      onChange=${(event) => setFilters({ topic: event.target.value })} /></div>`}
    ${filters.q
      ? html`<${Hits} api=${api} query=${{ q: filters.q, type: "message" }} />`
      : html`<${Pages} api=${api} path="/conversations" query=${{ notes: false, by_time: true, limit: 20, topic: filters.topic }}
          empty=${t(filters.topic ? "nothingMatches" : "conversations.empty")}>${(rows) => html`<${List}>${rows.map(row)}<//>`}<//>`}`;
}

export const Conversations = ({ api, part }) => (part ? html`<${Conversation} api=${api} id=${part} />` : html`<${Listing} api=${api} />`);
