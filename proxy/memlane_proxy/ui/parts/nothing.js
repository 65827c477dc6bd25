// Says why there are no items, which differs if the user has conversations.

import { useLoad } from "../state.js";
import { html } from "../view.js";
import { t } from "../words.js";
import { Loaded } from "./lists.js";

export function NoItems({ api, hint }) {
  const found = useLoad(() => api.get("/conversations", { notes: false, limit: 1 }), [api.id]);
  const elsewhere = html`${t("profile.onlyConversations")} <a href="#conversations">${t("profile.seeConversations")}</a>`;
  return html`<${Loaded} from=${found}>${({ data }) => html`${hint} ${data.length ? elsewhere : t("profile.begin")}`}<//>`;
}
