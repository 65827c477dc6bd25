// A user's conversations, and one of them to read.

import { Button, Field, Select } from "../parts/controls.js";
import { forget } from "../parts/forgetting.js";
import { Hits } from "../parts/hits.js";
import { Empty, Filters, Heading, linkTo, List, Loaded, Pages, Row, Tag } from "../parts/lists.js";
import { useKept, useLoad } from "../state.js";
import { html, useEffect } from "../view.js";
import { day, joined, moment, named, t } from "../words.js";

const LONGEST_TITLE = 90;
const MESSAGES_A_PAGE = 100;
const MOST_AT_ONCE = 500;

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

// Returns the cursors that lead from the latest page to the one that has a message.
async function cursorsTo(api, conversation, messageId) {
  const ids = [];
  let cursor;
  do {
    const page = await api.get("/messages", { conversation, cursor, limit: MOST_AT_ONCE });
    ids.push(...page.data.map(({ id }) => id));
    cursor = page.next;
  } while (cursor > messageId);
  return ids.filter((id, index) => id > messageId && (index + 1) % MESSAGES_A_PAGE === 0);
}

async function load(api, id, wanted) {
  const { data: [conversation] } = await api.get("/conversations", { conversation: id }).catch(emptyIfGone);
  const opening = conversation && wanted ? await cursorsTo(api, id, wanted) : [];
  return { conversation, opening };
}

function emptyIfGone(error) {
  if (error.status === 404) return { data: [] };
  throw error;
}

function Messages({ children }) {
  useEffect(() => {
    const found = document.querySelector(".found");
    if (!found) return;
    found.tabIndex = -1;
    found.focus({ preventScroll: true });
    found.scrollIntoView({ block: found.offsetHeight < innerHeight ? "center" : "start" });
  }, []);
  return html`<${List}>${children}<//>`;
}

// `wanted` is the id of a message to open at.
function Conversation({ api, id, wanted }) {
  const found = useLoad(() => load(api, id, wanted));
  const message = (each) => html`<${Row} key=${each.id} text=${each.content} meta=${[
    each.retired_at && html`<${Tag}>${t("conversations.retired")}<//>`,
    joined(each.name || named("role", each.role), moment(each.created_at, api.zone)),
  ]} kind=${each.id === wanted ? `${each.role} found` : each.role}><${Button} kind="danger" onClick=${() => forget(api, "message", each.id)}>${t("forget")}<//><//>`;
  const removeAndLeave = async (conversation) => (await remove(api, conversation)) && (location.hash = "conversations");
  return html`<a class="back" href="#conversations">${t("conversations.back")}</a>
    <${Loaded} from=${found}>${({ conversation, opening }) => !conversation ? html`<${Empty}>${t("conversations.nothingLeft")}<//>` : html`
      <${Heading} title=${titleOf(conversation)} />
      <p class="meta">${about(api, conversation)}</p>
      ${conversation.summary && html`<p class="card text" dir="auto">${conversation.summary}</p>`}
      <p><${Button} kind="danger" onClick=${() => removeAndLeave(conversation)}>${t("conversations.delete")}<//></p>
      <${Pages} api=${api} path="/messages" query=${{ conversation: id, limit: MESSAGES_A_PAGE }} opening=${opening} labels=${[t("later"), t("earlier")]}>
        ${(rows) => html`<${Messages}>${rows.toReversed().map(message)}<//>`}
      <//>`}<//>`;
}

function Listing({ api }) {
  const [filters, setFilters] = useKept(`conversations ${api.id}`, {}), topics = useLoad(() => api.get("/topics")).data?.data ?? [];
  // A topic goes with its last conversation.
  const topic = topics.some(({ id }) => String(id) === filters.topic) ? filters.topic : "";
  const summary = (each) => each.summary && html`<div class="text soft" dir="auto">${each.summary}</div>`;
  const row = (each) => html`<${Row} key=${each.id} text=${html`<a href=${linkTo("conversations", each.id)}>${titleOf(each)}</a>`}
    below=${summary(each)} meta=${about(api, each)}><${Button} kind="danger" onClick=${() => remove(api, each)}>${t("delete")}<//><//>`;
  const options = [["", t("all")], ...topics.map(({ id, name }) => [String(id), name])];
  return html`<${Heading} title=${t("conversations.title")} hint=${t("conversations.hint")} />
    <${Filters} action=${t("search.title")} onApply=${setFilters}>
      <${Field} name="q" type="search" label=${t("search.field")} value=${filters.q} maxlength="2000" />
    <//>
    ${topics.length > 0 && !filters.q && html`<div class="row"><${Select} label=${t("conversations.topic")} value=${topic} options=${options}
      onChange=${(event) => setFilters({ topic: event.target.value })} /></div>`}
    ${filters.q
      ? html`<${Hits} api=${api} query=${{ q: filters.q, type: "message" }} />`
      : html`<${Pages} api=${api} path="/conversations" query=${{ notes: false, by_time: true, limit: 20, topic }}
          empty=${t(topic ? "nothingMatches" : "conversations.empty")}>${(rows) => html`<${List}>${rows.map(row)}<//>`}<//>`}`;
}

export function Conversations({ api, part, place }) {
  if (!part) return html`<${Listing} api=${api} />`;
  return html`<${Conversation} api=${api} id=${part} wanted=${Number(place)} />`;
}
