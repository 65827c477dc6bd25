// Whose memory the page shows. The header has it as text, so there is never a name there that has yet to be applied.

import { service, session, trimmed } from "../api.js";
import { keep, useKept } from "../state.js";
import { html } from "../view.js";
import { t } from "../words.js";
import { ask, Button, Field, Select } from "./controls.js";

export const useChoice = () => useKept("choice", { user: session.user ?? "", space: session.space })[0];

export function choose({ user, space }) {
  const choice = { user, space: space ?? "" };
  Object.assign(session, choice);
  keep("choice", choice);
  if (location.hash.startsWith("#conversations/")) location.hash = "conversations";
}

// With their spaces and counts, if they have a memory.
export async function findUser(id) {
  return (await service.get("/users", { q: id, limit: 500 })).data.find((user) => user.id === id);
}

export const chooseTyped = ({ user, space }) => choose({ user: trimmed(user), space: trimmed(space) });

export function UserFields({ api }) {
  return html`<${Field} name="user" label=${t("user")} value=${api?.user} required maxlength="256" />
    <${Field} name="space" label=${t("spaceIfAny")} value=${api?.space} maxlength="256" />`;
}

export function Whose({ caller, api, spaces }) {
  const change = () => ask({ title: t("whose.title"), body: html`<${UserFields} api=${api} />`, action: t("whose.show"), run: chooseTyped });
  const options = spaces.map((space) => [space, space || t("mainSpace")]);
  const hasChoice = spaces.some((space) => space !== api.space);
  return html`${api.user && html`<strong class="text" dir="auto">${api.user}</strong>`}
    ${hasChoice
      ? html`<${Select} key=${api.id} label=${t("space")} value=${api.space} options=${spaces.includes(api.space) ? options : [...options, [api.space, api.space || t("mainSpace")]]}
          onChange=${(event) => choose({ user: api.user, space: event.target.value })} />`
      : api.space && html`<span class="tag">${api.space}</span>`}
    ${!caller.user && html`<${Button} onClick=${change}>${t(api.user ? "whose.change" : "whose.choose")}<//>`}`;
}
