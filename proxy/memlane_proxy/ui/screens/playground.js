// A real chat beside its receipts. It goes on while another screen is shown.

import { Button } from "../parts/controls.js";
import { Empty, Heading } from "../parts/lists.js";
import { chosenModel, ModelFields, providerHeaders } from "../parts/model.js";
import { namesIn, PolicyField, SharedField } from "../parts/names.js";
import { Receipt } from "../parts/receipt.js";
import { keep, kept, useKept, useLoad } from "../state.js";
import { html } from "../view.js";
import { t } from "../words.js";

const newChat = () => ({ id: `playground-${Date.now().toString(36)}`, turns: [], answered: Promise.resolve() });

async function answer(api, chat, turn) {
  const before = chat.turns.slice(0, chat.turns.indexOf(turn)).filter((each) => each.reply !== undefined);
  const messages = before.flatMap((each) => [{ role: "user", content: each.text }, { role: "assistant", content: each.reply }]);
  const body = { model: chosenModel(), messages: [...messages, { role: "user", content: turn.text }] };
  const headers = { ...providerHeaders(), "X-Memory-Conversation": chat.id };
  if (turn.policy) headers["X-Memory-Policy"] = encodeURIComponent(turn.policy);
  if (turn.shared.length) headers["X-Memory-Shared"] = turn.shared.map(encodeURIComponent).join(",");
  const response = await api.request("POST", "/v1/chat/completions", { body, headers });
  return { reply: (await response.json()).choices[0].message.content ?? "", receipt: response.headers.get("x-memory-receipt") };
}

function ReceiptOf({ api, id }) {
  const { data, error } = useLoad(() => api.get(`/receipts/${id}`), [id]);
  return data ? html`<${Receipt} receipt=${data} />` : error && html`<${Empty}>${error.message}<//>`;
}

export function Playground({ api }) {
  const key = `playground ${api.id}`, [chat] = useKept(key, newChat()), [draft, setDraft] = useKept(`draft ${api.id}`, "");
  const [policy, setPolicy] = useKept("playground policy", "");
  const [shared, setShared] = useKept("playground shared", "");

  // Each message waits for the reply to the one before, which is part of its history.
  function send(event) {
    event.preventDefault();
    if (!draft.trim()) return;
    const turn = { text: draft, policy: policy.trim(), shared: namesIn(shared) };
    const current = kept(key) ?? chat;
    current.turns.push(turn);
    current.answered = current.answered.then(async () => {
      Object.assign(turn, await answer(api, current, turn).catch((error) => ({ error })));
      current.shown = turn.receipt ?? current.shown;
      if (kept(key) === current) keep(key, current);
    });
    keep(key, current);
    setDraft("");
  }
  function takeBack(turn) {
    setDraft(turn.text);
    keep(key, Object.assign(chat, { turns: chat.turns.filter((each) => each !== turn) }));
  }

  const outcome = (turn) => turn.error
    ? html`<p class="error" role="alert">${turn.error.message} <${Button} onClick=${() => takeBack(turn)}>${t("playground.takeBack")}<//></p>`
    : html`<div class="said"><span class="text" dir="auto">${turn.reply ?? "…"}</span>
        ${turn.receipt && html`<${Button} kind="small" aria-pressed=${turn.receipt === chat.shown}
          onClick=${() => keep(key, Object.assign(chat, { shown: turn.receipt }))}>${t("playground.receipt")}<//>`}
      </div>`;
  return html`<${Heading} title=${t("playground.title")} hint=${t("playground.hint", { target: api.name })} />
    <${ModelFields} />
    <div class="row">
      <${PolicyField} value=${policy} onInput=${(event) => setPolicy(event.target.value)} />
      <${SharedField} value=${shared} onInput=${(event) => setShared(event.target.value)} />
    </div>
    <div class="columns">
      <section>
        <div role="log" aria-label=${t("playground.chat")}>
          ${chat.turns.map((turn) => html`<div class="said user text" dir="auto">${turn.text}</div>${outcome(turn)}`)}
        </div>
        <form class="row" onSubmit=${send}>
          <label class="field"><span>${t("playground.message")}</span>
            <input autocomplete="off" dir="auto" value=${draft} onInput=${(event) => setDraft(event.target.value)} />
          </label>
          <div class="buttons"><button class="primary">${t("playground.send")}</button><${Button} onClick=${() => keep(key, newChat())}>${t("playground.new")}<//></div>
        </form>
      </section>
      <section>${chat.shown ? html`<${ReceiptOf} api=${api} id=${chat.shown} />` : html`<${Empty}>${t("playground.empty")}<//>`}</section>
    </div>`;
}
