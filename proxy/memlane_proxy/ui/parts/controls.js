// Buttons, forms and dialogs. Each runs its action once at a time, and shows its failure.

import { notify } from "../state.js";
import { html, render, useLayoutEffect, useRef, useState } from "../view.js";
import { t } from "../words.js";

const LEAVING = ["hashchange", "refused"];

function useAction(action, onError) {
  const running = useRef(false), [busy, setBusy] = useState(false);
  async function run(event) {
    event.preventDefault();
    if (running.current) return;
    setBusy((running.current = true));
    try {
      await action(event);
    } catch (error) {
      onError(error);
    }
    setBusy((running.current = false));
  }
  return [run, busy];
}

export function Button({ onClick, kind, children, ...more }) {
  const [run, busy] = useAction(onClick, (error) => notify(error.message));
  return html`<button type="button" class=${kind} aria-busy=${busy} onClick=${run} ...${more}>${children}</button>`;
}

// What was typed stays when the action fails.
export function Form({ action, onSubmit, kind = "primary", layout = "row", beside, children }) {
  const [error, setError] = useState(null);
  const [run, busy] = useAction(({ target }) => (setError(null), onSubmit(Object.fromEntries(new FormData(target)), target)), setError);
  return html`<form class=${layout} onSubmit=${run}>
    ${children}
    <div class="buttons">${beside}${action && html`<button class=${kind} aria-busy=${busy}>${action}</button>`}</div>
    ${error && html`<p class="error" role="alert">${error.message}</p>`}
  </form>`;
}

// `value` is only the first. From then on the field is the user's.
export function Field({ label, value, rows, ...more }) {
  const tag = rows ? "textarea" : "input";
  return html`<label class="field"><span>${label}</span>
    <${tag} defaultValue=${value ?? ""} rows=${rows} autocomplete="off" dir="auto" ...${more} />
  </label>`;
}

// `options` are pairs of a value and its label.
export function Select({ label, value, options, ...more }) {
  const [first] = useState(value);
  return html`<label class="field narrow"><span>${label}</span>
    <select ...${more}>${options.map(([each, text]) => html`<option value=${each} defaultSelected=${each === first}>${text}</option>`)}</select>
  </label>`;
}

export function Tick({ label, checked, ...more }) {
  return html`<label class="tick"><input type="checkbox" defaultChecked=${checked} ...${more} />${label}</label>`;
}

function Dialog({ title, body, action, kind, run = () => {}, onClose }) {
  const box = useRef();
  useLayoutEffect(() => {
    const close = () => box.current.close();
    box.current.showModal();
    // A dialog is about the screen beneath it, and goes with that.
    for (const event of LEAVING) addEventListener(event, close);
    return () => LEAVING.forEach((event) => removeEventListener(event, close));
  }, []);
  const submit = async (values) => (await run(values), box.current?.close("done"));
  const cancel = html`<button type="button" onClick=${() => box.current.close()}>${t(action ? "cancel" : "close")}</button>`;
  return html`<dialog ref=${box} aria-label=${title} onClose=${() => onClose(box.current.returnValue === "done")}>
    <h2>${title}</h2>
    <${Form} layout="stack" action=${action} kind=${kind} onSubmit=${submit} beside=${cancel}>${body}<//>
  </dialog>`;
}

// Resolves to whether `run` was done. It is given the values of the body's fields.
export function ask(props) {
  const holder = document.body.appendChild(document.createElement("div"));
  return new Promise((resolve) => {
    const onClose = (done) => (render(null, holder), holder.remove(), resolve(done));
    render(html`<${Dialog} ...${props} onClose=${onClose} />`, holder);
  });
}
