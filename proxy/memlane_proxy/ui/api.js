// Calls to the server. The key lives only as long as this tab.

import { browserZone, named, t } from "./words.js";

export const session = sessionStorage;

// Keys are copied out of chats and documents, which slip in characters that cannot be seen.
export function cleanKey(pasted) {
  const key = pasted.normalize("NFKC").replace(/[\s\p{C}\p{Default_Ignorable_Code_Point}]/gu, "");
  if (/[^\x21-\x7e]/.test(key)) throw new Error(t("error.oddKey"));
  return key;
}

export const trimmed = (name) => name.replace(/^[\s\p{Cf}]+|[\s\p{Cf}]+$/gu, "");

export function failure(status, body) {
  const { code, message } = body?.error ?? {};
  return Object.assign(new Error(named("error", code, message ?? t("error.status", { status: String(status) }))), { status });
}

// Each is bound to its target for good, so an action cannot reach another memory than the one that it was shown for.
export class Api {
  constructor({ user = "", space = "", shared = "", zone = browserZone, isOwner = false } = {}) {
    Object.freeze(Object.assign(this, { user, space, shared, zone, isOwner, id: JSON.stringify([user, space, shared]) }));
  }

  get name() {
    if (this.shared) return t("target.shared", { name: this.shared });
    return this.space ? t("target.space", this) : t("target.user", this);
  }

  get inAllSpaces() {
    return new Api({ ...this, space: "" });
  }

  get headers() {
    const own = { Key: session.secret, User: encodeURIComponent(this.user), Space: encodeURIComponent(this.space), Timezone: this.zone };
    return Object.fromEntries(Object.entries(own).flatMap(([name, value]) => (value ? [[`X-Memory-${name}`, value]] : [])));
  }

  url(path, query = {}) {
    const whole = path.startsWith("/v1/") ? path : `/v1/memory${this.shared ? `/shared/${encodeURIComponent(this.shared)}` : ""}${path}`;
    // A browser would take the id ".." for a step up, and so ask for something else.
    if (new URL(whole, location).pathname !== whole) throw new Error(t("error.unreachableId"));
    const given = Object.entries(query).filter(([, value]) => value !== "" && value != null);
    return given.length ? `${whole}?${new URLSearchParams(given)}` : whole;
  }

  async request(method, path, { query, body, headers } = {}) {
    const sent = { method, headers: { "Content-Type": "application/json", ...this.headers, ...headers }, body: body && JSON.stringify(body) };
    const response = await fetch(this.url(path, query), sent).catch(() => Promise.reject(new Error(t("error.offline"))));
    if (response.ok) return response;
    if (response.status === 401 && path !== "/caller") dispatchEvent(new Event("refused"));
    const answer = await response.json().catch(() => null);
    // A provider's error may have a code of the same name as one of ours.
    throw failure(response.status, path.startsWith("/v1/") ? { error: { message: answer?.error?.message } } : answer);
  }

  async get(path, query) {
    return (await this.request("GET", path, { query })).json();
  }

  async send(method, path, body, headers) {
    return (await this.request(method, path, { body, headers })).json();
  }

  async download() {
    const href = URL.createObjectURL(await (await this.request("GET", "/export")).blob());
    Object.assign(document.createElement("a"), { href, download: `${this.shared || "memory"}.jsonl` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}

export const service = new Api();
