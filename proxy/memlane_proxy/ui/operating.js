// What an admin sees.

import { api, session } from "./api.js";
import { button, dialog, empty, field, form, h, heading, moment, notify, paged, refresh, table } from "./dom.js";

const DAY = 86_400_000;
const actions = (...buttons) => h("div.actions", {}, buttons);

function plot(title, buckets, value, unit) {
  const top = unit === "%" ? 100 : Math.max(...buckets.map(value), 1);
  const bars = buckets.map((bucket) => {
    const height = Math.max((90 * value(bucket)) / top, 1), x = Math.max(0, 294 * (1 + (new Date(bucket.at) - Date.now()) / DAY));
    return h("rect", { x, y: 105 - height, width: 5, height, rx: 1 }, h("title", {}, `${moment(bucket.at)}: ${Math.round(value(bucket))} ${unit}`));
  });
  const latest = `${Math.round(value(buckets.at(-1)))} ${unit}`;
  const axes = [15, 105].map((y) => h("line", { x1: 0, x2: 300, y1: y, y2: y }));
  const labels = [h("text", { y: 10 }, `${Math.round(top)} ${unit}`), h("text", { y: 119 }, "24 hours ago"), h("text", { x: 300, y: 119, "text-anchor": "end" }, "now")];
  return h("section.card", {}, h("h2", {}, `${title} `, h("span.soft", {}, latest)), h("svg", { viewBox: "0 0 300 122", role: "img", "aria-label": `${title}, lately ${latest}` }, axes, labels, bars));
}

export async function overview() {
  const [{ buckets }, { groups }] = await Promise.all([24, 8760].map((hours) => api("GET", `/statistics?hours=${hours}`)));
  const rating = (group) => (group.mean == null ? "–" : group.mean.toFixed(2) + (group.margin == null ? "" : ` ± ${group.margin.toFixed(2)}`));
  const plots = () => [plot("Median delay", buckets, (each) => each.p50_ms, "ms"), plot("Hit rate", buckets, (each) => 100 * each.hit_rate, "%"), plot("Mean block", buckets, (each) => each.tokens, "tokens")];
  return [
    heading("Overview", `${buckets.reduce((sum, each) => sum + each.requests, 0)} requests with memory in the last day.`),
    buckets.length ? h("div.columns", {}, plots()) : empty("No chats yet. Point your app's OPENAI_BASE_URL here, or try the playground."),
    h("h2", {}, "Does memory help?"),
    h("p.soft", {}, "Your app's ratings of replies. MEMLANE_HOLDOUT_SHARE holds some conversations out, for comparison."),
    table(["Group", "Requests", "Ratings", "Mean rating"], groups.map((group) => [group.arm, group.requests, group.ratings, rating(group)])),
  ];
}

export async function users() {
  const open = (user) => button("Open", () => (Object.assign(session, { user: user.id, space: user.spaces[0] }), (location.hash = "profile")));
  const cells = (user) => [user.id, user.spaces.filter(Boolean).join(", "), user.messages, user.items, actions(open(user))];
  const draw = (rows) => table(["User", "Spaces", "Messages", "Items", ""], rows.map(cells), "No users yet. One appears with their first chat.");
  return [heading("Users", "Of this key's tenant."), await paged((cursor) => api("GET", `/users?limit=100${cursor}`), draw)];
}

export async function keys(caller) {
  async function create({ tenant, user, role }) {
    const warning = h("p", {}, "From the first key on, every request needs one, this page's too. Make it an admin key.");
    if (caller.open && !(await dialog("End open mode?", warning, "Create"))) return;
    const { key } = await api("POST", "/keys", { tenant, user: user || null, role });
    if (caller.open) session.secret = key;
    await dialog("Copy the key now", [h("p.soft", {}, "It is shown only this once."), h("code.text", {}, key)]);
    refresh();
  }
  async function revoke(key) {
    if (await dialog(`Revoke ${key.id}?`, h("p", {}, "It stops working within a second."), "Revoke", "danger")) await api("DELETE", `/keys/${key.id}`);
    refresh();
  }
  const roles = h("select", { name: "role", "aria-label": "Role" }, (caller.open ? ["admin", "manage", "chat"] : ["manage", "chat", "admin"]).map((role) => h("option", {}, role)));
  const cells = (key) => [key.id, key.tenant, key.user, key.role, moment(1000 * key.created_at), key.revoked_at ? "revoked" : actions(button("Revoke", () => revoke(key), "danger"))];
  return [
    heading("Keys", "A key belongs to a tenant, and may be bound to one user."),
    form("Create", create, field("tenant", "Tenant", { value: caller.tenant, required: true }), field("user", "User, if bound to one"), roles),
    table(["Id", "Tenant", "User", "Role", "Created", ""], (await api("GET", "/keys")).data.map(cells), "No keys: Memlane serves only this machine."),
  ];
}

export async function queue() {
  const { lanes, failed } = await api("GET", "/queue");
  const retry = (job) => button("Retry", async () => (await api("POST", `/queue/${job.id}/retry`), notify("Queued."), refresh()));
  return [
    heading("Queue", "Work that is done after a reply."),
    table(["Kind", "Waiting", "Oldest", "Failed"], lanes.map((lane) => [lane.kind, lane.waiting, `${Math.round(lane.oldest_seconds)} s`, lane.failed]), "All is done."),
    h("h2", {}, "Failed jobs"),
    table(["Kind", "User", "Error", ""], failed.map((job) => [job.kind, job.user, job.error, actions(retry(job))]), "None has failed."),
  ];
}

export async function audit() {
  const counts = (entry) => Object.entries(entry.counts).filter(([, count]) => count).map(([name, count]) => `${count} ${name}`).join(", ");
  const cells = (entry) => [moment(1000 * entry.at), entry.actor, `${entry.action} ${entry.target ?? ""}`, entry.tenant, entry.user, counts(entry)];
  const draw = (rows) => table(["When", "Who", "What", "Tenant", "User", "Counts"], rows.map(cells), "Nothing has been changed, exported or erased yet.");
  return [heading("Audit log", "It holds no remembered text, and cannot be changed."), await paged((cursor) => api("GET", `/audit?limit=100${cursor}`), draw)];
}
