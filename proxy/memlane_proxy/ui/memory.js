// What a user sees of their own memory.

import { api, request, session } from "./api.js";
import { button, dialog, empty, field, form, h, heading, list, notify, paged, refresh, row } from "./dom.js";

const TYPES = { rule: "How to answer", attribute: "About you", preference: "Likes and dislikes", relationship: "People and pets", skill: "Skills", event: "Events" };
const day = (time) => time.slice(0, 10);
const tag = (text) => h("span.tag", {}, text);

async function forget(path, text) {
  const warning = h("p.soft", {}, "The words that it came from, and the replies that repeated it, go too. This cannot be undone.");
  if (!(await dialog("Forget this?", [h("p.text", {}, text), warning], "Forget", "danger"))) return;
  await api("DELETE", path);
  notify("Forgotten.");
  refresh();
}

async function change(item, changes) {
  await api("PATCH", `/items/${item.id}`, changes);
  refresh();
}

async function edit(item) {
  const text = h("textarea", { rows: 3, "aria-label": "Text" }, item.text);
  if (await dialog("Correct this", text, "Save")) await change(item, { text: text.value });
}

async function showSources(item) {
  const [sources, history] = await Promise.all(["sources", "history"].map((part) => api("GET", `/items/${item.id}/${part}`)));
  const earlier = history.data.filter((each) => each.status === "superseded" && each.id !== item.id);
  await dialog("Where this comes from", [
    list(sources.data.map((each) => row(each.content, `${each.role} · ${day(each.created_at)}`))),
    earlier.length > 0 && [h("p"), h("h2", {}, "Before"), list(earlier.map((each) => row(each.text, `until ${day(each.valid_until)}`)))],
  ]);
}

function itemRow(item) {
  const current = item.status === "current";
  const passing = item.expires_at && !item.pinned && `${new Date(item.expires_at) < new Date() ? "passed" : "until"} ${day(item.expires_at)}`;
  const dates = [day(item.valid_from), item.date_note, current ? passing : `superseded ${day(item.valid_until)}`];
  const element = row(
    item.text,
    [item.pinned && tag("pinned"), item.locked && tag("locked"), item.speaker && tag(item.speaker), dates.filter(Boolean).join(" · ")],
    button("Source", () => showSources(item)),
    current && !item.locked && button("Edit", () => edit(item)),
    current && !item.locked && button(item.pinned ? "Unpin" : "Pin", () => change(item, { pinned: !item.pinned })),
    !item.locked && button("Forget", () => forget(`/items/${item.id}`, item.text), "danger"),
  );
  element.classList.toggle("past", !current);
  return element;
}

export async function profile() {
  const [{ items }, settings] = await Promise.all([api("GET", "/profile"), api("GET", "/settings")]);
  const groups = Object.entries(TYPES).map(([type, title]) => [title, items.filter((item) => item.type === type)]);
  return [
    heading("Profile", settings.paused ? "Memory is paused: nothing is recalled or learnt." : "What the assistant knows of you. Pinned things are always kept in mind."),
    form("Remember", async ({ text }) => (await api("POST", "/items", { text }), refresh()), field("text", "Something to remember", { required: true })),
    !items.length && empty("Nothing yet. Tell the assistant about yourself, or add something above."),
    groups.map(([title, some]) => some.length > 0 && [h("h2", {}, title), list(some.map(itemRow))]),
  ];
}

export async function timeline() {
  const replacing = (item, items) => items.some((other) => other.status === "superseded" && other.successor === item.id);
  function draw(items) {
    const dated = items.filter((item) => item.status === "superseded" || (item.status === "current" && (item.type === "event" || replacing(item, items))));
    const months = Object.entries(Object.groupBy(dated.sort((a, b) => new Date(b.valid_from) - new Date(a.valid_from)), (item) => item.valid_from.slice(0, 7)));
    const name = (month) => new Date(`${month}-15`).toLocaleDateString([], { month: "long", year: "numeric" });
    return months.length ? months.map(([month, some]) => [h("h2", {}, name(month)), list(some.map(itemRow))]) : empty("Nothing yet. Events, and facts that change, will be listed here.");
  }
  return [heading("Timeline", "What happened, and what has changed."), await paged((cursor) => api("GET", `/items?status=any&limit=500${cursor}`), draw)];
}

export async function topics() {
  const { data } = await api("GET", "/topics");
  const rows = data.map((topic) => row(topic.name, `${topic.messages.length} messages`, button("Search", () => ((session.query = topic.name), (location.hash = "search")))));
  return [heading("Topics", "What you have talked about."), list(rows, "No topics yet. They are named a little after a chat, if extraction is on.")];
}

export async function search() {
  const query = session.query ?? "";
  const hits = query ? (await api("GET", `/search?q=${encodeURIComponent(query)}`)).data : [];
  const rows = hits.map((hit) => row(hit.text, [tag(hit.type), day(hit.at)], button("Forget", () => forget(`/${hit.kind}s/${hit.id}`, hit.text), "danger")));
  return [
    heading("Search", "Everything that was said, by its words or its meaning."),
    form("Search", ({ q }) => ((session.query = q), refresh()), field("q", "Words or a question", { type: "search", value: query })),
    list(rows, query ? "Nothing matches. Try other words." : "Try a name, a place or a question."),
  ];
}

export async function settings() {
  const chosen = await api("GET", "/settings");
  const save = async (changes) => (await api("PATCH", "/settings", changes), notify("Saved."), refresh());
  const categories = ["health", "money", "religion", "politics", "sexuality", "location"];
  const boxes = categories.map((name) => h("label", {}, h("input", { type: "checkbox", name, checked: chosen.undistilled.includes(name) }), name));
  async function download() {
    const href = URL.createObjectURL(await (await request("GET", "/memory/export")).blob());
    h("a", { href, download: "memory.jsonl" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  }
  async function erase() {
    const what = session.space ? `the space “${session.space}”` : "all spaces";
    if (!(await dialog("Erase everything?", h("p", {}, `Every message and item in ${what} goes. This cannot be undone.`), "Erase", "danger"))) return;
    await api("DELETE", "");
    notify("Erased.");
  }
  return [
    heading("Settings", "Your memory is yours to pause, take or erase."),
    list([
      row(chosen.paused ? "Memory is paused" : "Memory is on", "While paused, nothing is recalled or learnt.", button(chosen.paused ? "Resume" : "Pause", () => save({ paused: !chosen.paused }))),
      row("Take a copy", "Every message and item, as JSON Lines.", button("Export", download)),
      row("Start afresh", "Erase all that is remembered.", button("Erase", erase, "danger")),
    ]),
    h("h2", {}, "Keep out of the profile"),
    h("p.soft", {}, "From now on. The messages themselves are still remembered."),
    form("Save", (ticked) => save({ undistilled: Object.keys(ticked) }), boxes),
    h("h2", {}, "Time zone"),
    form("Save", ({ zone }) => save({ timezone: zone || null }), field("zone", `Such as ${Intl.DateTimeFormat().resolvedOptions().timeZone}`, { value: chosen.timezone })),
  ];
}
