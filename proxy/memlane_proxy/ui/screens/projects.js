// The projects that coding agents have worked in, and what is remembered of one.

import { ask, Button } from "../parts/controls.js";
import { ItemPages } from "../parts/items.js";
import { Empty, Heading, linkTo, List, Loaded, Pages, Row } from "../parts/lists.js";
import { changed, notify, useLoad } from "../state.js";
import { html } from "../view.js";
import { day, joined, t } from "../words.js";

function about(api, project) {
  return joined(t("projects.facts", { count: project.items }), t("messages", { count: project.messages }), day(project.last_at, api.zone));
}

async function erase(api, project) {
  const body = html`<p>${t("forget.from", { target: api.name })}</p>
    <${List}><${Row} text=${project.name} meta=${about(api, project)} /><//>
    <p>${t("projects.eraseHint")}</p>`;
  const run = () => api.request("DELETE", "/projects", { query: { name: project.name } });
  if (!(await ask({ title: t("projects.eraseTitle"), body, action: t("erase"), kind: "danger", run }))) return;
  notify(t("erased"));
  location.hash = "projects";
  changed();
}

function Project({ api, project }) {
  const row = (each) => html`<${Row} key=${each.id} meta=${day(each.last_at, api.zone)}
    text=${html`<a href=${linkTo("conversations", each.id)}>${each.opening || each.id}</a>`} />`;
  const query = { project: project.name, notes: false, by_time: true, limit: 20 };
  return html`<a class="back" href="#projects">${t("projects.back")}</a>
    <${Heading} title=${project.name} />
    <p class="meta">${about(api, project)}</p>
    <p><${Button} kind="danger" onClick=${() => erase(api, project)}>${t("projects.erase")}<//></p>
    <h2>${t("projects.known")}</h2>
    <${ItemPages} api=${api} query=${{ project: project.name }} empty=${t("profile.empty")} />
    <h2>${t("conversations.title")}</h2>
    <${Pages} api=${api} path="/conversations" query=${query}>${(rows) => html`<${List}>${rows.map(row)}<//>`}<//>`;
}

function Listing({ api, projects }) {
  const row = (project) => html`<${Row} key=${project.name} meta=${about(api, project)}
    text=${html`<a href=${linkTo("projects", project.name)}>${project.name}</a>`}>
    <${Button} kind="danger" onClick=${() => erase(api, project)}>${t("erase")}<//>
  <//>`;
  return html`<${Heading} title=${t("projects.title")} hint=${t("projects.hint")} />
    ${projects.length ? html`<${List}>${projects.map(row)}<//>` : html`<${Empty}>${t("projects.empty")}<//>`}`;
}

export function Projects({ api, part }) {
  const found = useLoad(() => api.get("/projects"));
  return html`<${Loaded} from=${found}>${({ data }) => {
    const project = data.find(({ name }) => name === part);
    return project ? html`<${Project} api=${api} project=${project} />` : html`<${Listing} api=${api} projects=${data} />`;
  }}<//>`;
}
