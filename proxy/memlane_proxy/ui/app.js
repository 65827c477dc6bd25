// Signs in, and shows the screen that the address names.

import { Api, checkKey, cleanKey, service, session } from "./api.js";
import { Button, Field, Form } from "./parts/controls.js";
import { Heading, Loaded } from "./parts/lists.js";
import { chooseTyped, findUser, useChoice, UserFields, Whose } from "./parts/whose.js";
import { screensFor } from "./screens/index.js";
import { keep, useKept, useLoad } from "./state.js";
import { html, render, useEffect, useErrorBoundary, useRef } from "./view.js";
import { t } from "./words.js";
import { browserZone } from "./zones.js";

// Nothing of one key's session is left for the next.
function startWith(secret, hash = "") {
  session.clear();
  if (secret) session.secret = secret;
  history.replaceState(null, "", location.pathname + hash);
  location.reload();
}

function SignIn({ reason }) {
  async function enter({ secret }) {
    const key = cleanKey(secret);
    await checkKey(key);
    startWith(key, location.hash);
  }
  return html`<${Heading} title=${t("signIn.title")} hint=${reason ?? t("signIn.hint")} />
    <${Form} action=${t("signIn.title")} onSubmit=${enter}><${Field} name="secret" label=${t("signIn.key")} type="password" required /><//>`;
}

function Refused({ error }) {
  if (error.code === "invalid_link") return html`<${Heading} title=${t("signIn.linkExpired")} hint=${t("signIn.newLink")} />`;
  const isExpected = error.code === "missing_key";
  return html`<${SignIn} reason=${isExpected ? undefined : error.message} />`;
}

// A screen that cannot be drawn leaves the menu working.
function Guarded({ children }) {
  const [error] = useErrorBoundary((fault) => reportError(fault));
  return error ? html`<p class="error" role="alert">${t("error.screen")}</p>` : children;
}

// An address that was typed by hand may have a % that stands for itself.
function decoded(part) {
  return part.replace(/(%[0-9a-f]{2})+/gi, (escaped) => {
    try {
      return decodeURIComponent(escaped);
    } catch {
      return escaped;
    }
  });
}

function Frame({ who, nav, children }) {
  const [notice] = useKept("notice", {}), main = useRef();
  return html`<button type="button" class="skip" onClick=${() => main.current.focus()}>${t("skip")}</button>
    <header>
      <span class="brand"><img src="/ui/icon.svg" alt="" width="22" height="22" />Memlane</span>
      <div class="who">${who}${session.secret && html`<${Button} onClick=${() => startWith()}>${t("signOut")}<//>`}</div>
    </header>
    <div class="frame">${nav}<main ref=${main} tabindex="-1">${children}<p class="notice" role="status">${notice.text}</p></main></div>`;
}

async function memoryOf(caller, choice) {
  const user = caller.user ?? choice.user;
  if (!user) return { api: service, spaces: [] };
  const [known, settings] = await Promise.all([findUser(user), new Api({ user }).get("/settings")]);
  const spaces = known?.spaces ?? [], space = choice.space ?? spaces[0] ?? "";
  return { api: new Api({ user, space, zone: settings.timezone ?? browserZone, isOwner: Boolean(caller.user) }), spaces, settings };
}

function SignedIn({ caller }) {
  const [hash] = useKept("hash", location.hash), choice = useChoice();
  const memory = useLoad(() => memoryOf(caller, choice), [choice]);
  const groups = screensFor(caller), screens = { ...groups.memory, ...groups.service };
  const [asked, part = "", place] = hash.slice(1).split("/").map(decoded);
  const name = Object.hasOwn(screens, asked) ? asked : !caller.user && !choice.user && "overview" in screens ? "overview" : "profile";
  useEffect(() => void (document.title = `${t(`${name}.title`)} · Memlane`), [name]);

  const link = (each) => html`<a href="#${each}" aria-current=${each === name && "page"}>${t(`${each}.title`)}</a>`;
  const group = ([title, some]) => Object.keys(some).length > 0 && html`<nav aria-label=${t(`nav.${title}`)}>
    <span aria-hidden="true">${t(`nav.${title}`)}</span>${Object.keys(some).map(link)}
  </nav>`;
  const screen = (more) => html`<${Guarded} key=${hash + more.api?.id}>
    <${screens[name]} caller=${caller} part=${part} place=${place} ...${more} />
  <//>`;
  const nobody = html`<${Heading} title=${t("whose.title")} hint=${t("whose.hint")} />
    <${Form} action=${t("whose.show")} onSubmit=${chooseTyped}><${UserFields} /><//>`;
  const who = (memory.data || memory.error) && html`<${Whose} caller=${caller} ...${memory.data ?? { api: service, spaces: [] }} />`;
  return html`<${Frame} who=${who} nav=${html`<div class="menu">${Object.entries(groups).map(group)}</div>`}>
    ${name in groups.service ? screen({}) : html`<${Loaded} from=${memory}>${(found) => (found.api.user ? screen(found) : nobody)}<//>`}
  <//>`;
}

function App() {
  const found = useLoad(() => service.get("/caller")), known = useRef();
  const [refusal] = useKept("refusal", found.error?.status === 403 && found.error);
  if (refusal) return html`<${Frame}><${Refused} error=${refusal} /><//>`;

  // While the server is away, the screen stays, with what is typed in it.
  const caller = (known.current = found.data ?? known.current);
  if (caller?.role === "chat") return html`<${Frame}><${SignIn} reason=${t("signIn.onlyChat")} /><//>`;
  return caller ? html`<${SignedIn} caller=${caller} />` : html`<${Frame}><${Loaded} from=${found} /><//>`;
}

function follow() {
  if (!location.hash.startsWith("#link=")) return false;
  startWith(location.hash.slice("#link=".length));
  return true;
}

addEventListener("hashchange", () => {
  if (follow()) return;
  keep("hash", location.hash);
  document.querySelector("main").focus({ preventScroll: true });
  scrollTo(0, 0);
});
if (!follow()) render(html`<${App} />`, document.getElementById("app"));
