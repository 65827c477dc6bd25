// Builds elements. Every string becomes a text node or an attribute, so stored markup stays text.

export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const drawn = ["svg", "rect", "line", "text", "title"].includes(tag);
  const element = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key, value);
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  element.append(...shown(children));
  return element;
}

export const shown = (...children) => children.flat(9).filter((child) => child || child === 0);
export const refresh = () => dispatchEvent(new Event("refresh"));
export const heading = (title, hint) => [h("h1", {}, title), h("p.soft", {}, hint)];
export const empty = (hint) => h("p.empty", {}, hint);
export const list = (rows, hint) => (rows.length ? h("ul.list", {}, rows) : empty(hint));
export const field = (name, label, more) => h("input", { name, placeholder: label, "aria-label": label, autocomplete: "off", ...more });
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

let noticeTimer;
export function notify(text) {
  const notice = document.getElementById("notice");
  notice.textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), 6000);
}

// Runs an action once at a time, and shows its failure.
function guarded(action) {
  let busy = false;
  return async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    try {
      await action(event);
    } catch (error) {
      notify(error.message);
    }
    busy = false;
  };
}

export const button = (label, action, kind = "plain") => h(`button.${kind}`, { type: "button", click: guarded(action) }, label);

export function form(label, action, ...fields) {
  const submit = guarded((event) => action(Object.fromEntries(new FormData(event.target)), event.target));
  return h("form", { submit }, fields, h("button.primary", {}, label));
}

export function row(text, meta, ...actions) {
  return h("li", {}, h("div.body", {}, h("div.text", { dir: "auto" }, text), h("div.meta", {}, meta)), h("div.actions", {}, actions));
}

export function table(columns, rows, hint) {
  if (!rows.length) return empty(hint);
  const head = h("tr", {}, columns.map((column) => h("th", { scope: "col" }, column)));
  return h("div.card.scroll", {}, h("table", {}, head, rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell))))));
}

// Resolves to whether the action was chosen.
export function dialog(title, content, action, kind = "primary") {
  const buttons = [h("button", { value: "" }, action ? "Cancel" : "Close"), action && h(`button.${kind}`, { value: "yes" }, action)];
  const box = h("dialog", { "aria-label": title }, h("h2", {}, title), content, h("form", { method: "dialog" }, buttons));
  document.body.append(box);
  box.showModal();
  return new Promise((resolve) => box.addEventListener("close", () => (box.remove(), resolve(box.returnValue === "yes"))));
}

// `load(cursor)` fetches a page, and `draw` shows all rows so far.
export async function paged(load, draw) {
  const holder = h("div"), rows = [];
  async function more(cursor) {
    const page = await load(cursor == null ? "" : `&cursor=${encodeURIComponent(cursor)}`);
    rows.push(...page.data);
    holder.replaceChildren(...shown(draw(rows), page.next != null && button("Show more", () => more(page.next), "more")));
  }
  await more();
  return holder;
}
