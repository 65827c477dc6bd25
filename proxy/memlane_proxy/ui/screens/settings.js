// Pausing, exporting and erasing a memory, and the user's choices.

import { ask, Button, Field, Form, Tick } from "../parts/controls.js";
import { Heading, List, Row } from "../parts/lists.js";
import { findUser } from "../parts/whose.js";
import { changed, dropKept, notify } from "../state.js";
import { html } from "../view.js";
import { t } from "../words.js";
import { browserZone } from "../zones.js";

const CATEGORIES = ["health", "money", "religion", "politics", "sexuality", "location"];

// It erases just what `target` names: one space, or without one the whole user.
async function erase(target) {
  const known = await findUser(target.user), spaces = (known?.spaces ?? []).map((space) => space || t("mainSpace"));
  const amount = known && `${t("messages", { count: known.messages })}, ${t("items", { count: known.items })}`;
  const body = html`<p>${t(target.space ? "settings.eraseSpaceWarning" : "settings.eraseAllWarning", target)}</p>
    ${known && !target.space && html`<${List}><${Row} text=${spaces.join(", ")} meta=${amount} /><//>`}`;
  const run = () => target.send("DELETE", "");
  if (!(await ask({ title: t("settings.eraseTitle", { target: target.name }), body, action: t("erase"), kind: "danger", run }))) return;
  dropKept(target.user);
  notify(t("erased"));
  changed();
}

export function Settings({ api, settings }) {
  async function save(changes) {
    await api.send("PATCH", "/settings", changes);
    notify(t("saved"));
    changed();
  }
  const { paused } = settings, whole = api.inAllSpaces;
  return html`<${Heading} title=${t("settings.title")} hint=${t("settings.hint")} />
    <${List}>
      <${Row} text=${t(paused ? "settings.paused" : "settings.on")} meta=${t("settings.pauseHint")}>
        <${Button} onClick=${() => save({ paused: !paused })}>${t(paused ? "settings.resume" : "settings.pause")}<//>
      <//>
      <${Row} text=${t("settings.copy")} meta=${t("settings.copyHint")}><${Button} onClick=${() => whole.download()}>${t("export")}<//><//>
      <${Row} text=${t("settings.afresh")} meta=${t("settings.afreshHint", { target: whole.name })}>
        ${api.space && html`<${Button} kind="danger" onClick=${() => erase(api)}>${t("settings.eraseSpace")}<//>`}
        <${Button} kind="danger" onClick=${() => erase(whole)}>${t("settings.eraseAll")}<//>
      <//>
    <//>
    <h2>${t("settings.undistilled")}</h2>
    <p class="soft">${t("settings.undistilledHint")}</p>
    <${Form} action=${t("save")} kind="plain" onSubmit=${(ticked) => save({ undistilled: Object.keys(ticked) })}>
      ${CATEGORIES.map((name) => html`<${Tick} name=${name} label=${t(`category.${name}`)} checked=${settings.undistilled.includes(name)} />`)}
    <//>
    <h2>${t("settings.zone")}</h2>
    <p class="soft">${t("settings.zoneHint")}</p>
    <${Form} action=${t("save")} kind="plain" onSubmit=${({ zone }) => save({ timezone: zone.trim() || null })}>
      <${Field} name="zone" label=${t("settings.zoneField", { zone: browserZone })} value=${settings.timezone} list="zones" />
      <datalist id="zones">${Intl.supportedValuesOf("timeZone").map((zone) => html`<option value=${zone} />`)}</datalist>
    <//>`;
}
