// Signs in, and shows the section that the address names.

import { api, session } from "./api.js";
import { button, empty, field, form, h, heading, refresh, shown } from "./dom.js";
import * as memory from "./memory.js";
import * as operating from "./operating.js";
import { playground } from "./playground.js";

const OWN = { profile: memory.profile, timeline: memory.timeline, topics: memory.topics, search: memory.search, settings: memory.settings };
const ADMIN = { overview: operating.overview, users: operating.users, keys: operating.keys, queue: operating.queue, audit: operating.audit };
const fill = (id, ...content) => document.getElementById(id).replaceChildren(...shown(content));
let latest = 0;

function signIn(error) {
  const hint = session.secret ? error.message : "Enter a Memlane key, or follow the link that your app gives you.";
  const enter = ({ secret }) => (session.clear(), (session.secret = secret.trim()), refresh());
  return { view: [heading("Sign in", hint), form("Sign in", enter, field("secret", "Key", { type: "password", required: true }))] };
}

async function identity(caller) {
  const leave = session.secret && button("Sign out", () => (session.clear(), refresh()));
  const choose = (values) => (Object.assign(session, values), refresh());
  if (!caller.user) return form("Show", choose, field("user", "User", { value: session.user }), field("space", "Space", { value: session.space }));
  const spaces = (await api("GET", "/users")).data[0]?.spaces ?? [];
  session.space ??= spaces[0] ?? "";
  const options = spaces.map((name) => h("option", { value: name, selected: name === session.space }, name || "Main space"));
  const picker = spaces.length > 1 && h("select", { "aria-label": "Space", change: (event) => choose({ space: event.target.value }) }, options);
  return h("form", {}, h("span.soft", {}, caller.user), picker, leave);
}

async function screen() {
  const caller = await api("GET", "/caller");
  if (caller.role === "chat") return signIn(new Error("This key can only chat. The page needs one with the role manage or admin."));
  if (caller.user) session.user = caller.user;
  const sections = { ...OWN, ...(!caller.link && { playground }), ...(caller.role === "admin" && ADMIN) };
  const asked = location.hash.slice(1);
  const current = Object.hasOwn(sections, asked) ? asked : !session.user && caller.role === "admin" ? "overview" : "profile";
  const tab = (name) => h(name === "overview" ? "a.apart" : "a", { href: `#${name}`, "aria-current": name === current && "page" }, name[0].toUpperCase() + name.slice(1));
  const who = await identity(caller);
  if (!caller.user && session.secret) who.append(button("Sign out", () => (session.clear(), refresh())));
  const nobody = !session.user && !(current in ADMIN) && [h("p"), empty("Name a user at the top of the page. A new name starts a new memory.")];
  return { who, tabs: Object.keys(sections).map(tab), view: nobody || (await sections[current](caller).catch(failure)) };
}

const failure = (error) => [heading("That did not work", error.message), button("Try again", refresh)];

async function render() {
  if (location.hash.startsWith("#link=")) {
    session.clear();
    session.secret = location.hash.slice("#link=".length);
    history.replaceState(null, "", location.pathname);
  }
  const turn = ++latest;
  const { who, tabs, view } = await screen().catch((error) => (error.status === 401 ? signIn(error) : { view: failure(error) }));
  if (turn !== latest) return;
  const focused = document.activeElement !== document.body;
  fill("who", who);
  fill("tabs", tabs);
  fill("view", view);
  if (focused && document.activeElement === document.body) document.getElementById("view").focus({ preventScroll: true });
}

addEventListener("hashchange", render);
addEventListener("refresh", render);
render();
