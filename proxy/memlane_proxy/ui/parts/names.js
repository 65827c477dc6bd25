// The names of policies and shared memories: checking a new one, and fields that suggest those in use.

import { service } from "../api.js";
import { useLoad } from "../state.js";
import { html, useId } from "../view.js";
import { t } from "../words.js";
import { Field } from "./controls.js";

// The server checks a name too, but cannot be asked about one that has a slash or is only dots.
const NAME = /^(?!\.\.?$)[\p{L}\p{M}\p{N}_.-]{1,64}$/u;
export const CODING = "coding";

export function checkedName(typed) {
  const name = typed.trim();
  if (!NAME.test(name)) throw new Error(t("reason.bad_name"));
  return name;
}

export const namesIn = (typed) => typed.split(/[\s,，、]+/).filter(Boolean);

async function listedNames(path) {
  const { data } = await service.get(path);
  return data.map(({ name }) => name);
}

export async function policyNames() {
  return [...new Set([...(await listedNames("/policies")), CODING])];
}

// The suggestions only save typing, and not every key may list them.
function NameField({ load, ...field }) {
  const id = useId();
  const { data: names = [] } = useLoad(load);
  return html`<${Field} list=${id} ...${field} />
    <datalist id=${id}>${names.map((name) => html`<option value=${name} />`)}</datalist>`;
}

export function PolicyField(field) {
  return html`<${NameField} name="policy" label=${t("names.policy")} load=${policyNames} ...${field} />`;
}

export function SharedField(field) {
  return html`<${NameField} name="shared" label=${t("names.shared")} load=${() => listedNames("/shared")} ...${field} />`;
}
