// The work that is done after a reply, and what holds it up.

import { service } from "../api.js";
import { Button } from "../parts/controls.js";
import { Empty, Heading, Loaded, Table } from "../parts/lists.js";
import { changed, notify, useLoad } from "../state.js";
import { html } from "../view.js";
import { joined, moment, named, number, t } from "../words.js";

async function retry(path) {
  const { queued } = await service.send("POST", path);
  notify(t("queue.queued", { count: Number(queued) }));
  changed();
}

export function Queue() {
  const found = useLoad(() => service.get("/queue"));
  const whose = [[t("tenant"), (each) => each.tenant], [t("user"), (each) => each.user]];
  const ofLanes = [
    [t("queue.kind"), (lane) => lane.kind],
    [t("queue.waiting"), (lane) => number(lane.waiting)],
    [t("queue.oldest"), (lane) => t("seconds", { count: Math.round(lane.oldest_seconds) })],
    [t("queue.failed"), (lane) => number(lane.failed)],
  ];
  const ofWaits = [
    [t("queue.kind"), (wait) => wait.kind],
    [t("queue.jobs"), (wait) => number(wait.jobs)],
    [t("queue.why"), (wait) => joined(named("wait", wait.reason), wait.error)],
    [t("queue.until"), (wait) => (wait.until ? moment(wait.until) : "–")],
  ];
  const ofFailed = [
    [t("when"), (job) => (job.failed_at ? moment(job.failed_at) : "–")],
    ...whose,
    [t("queue.kind"), (job) => job.kind],
    [t("queue.cause"), (job) => job.error],
    ["", (job) => html`<div class="actions"><${Button} onClick=${() => retry(`/queue/${job.id}/retry`)}>${t("queue.retry")}<//></div>`],
  ];
  return html`<${Heading} title=${t("queue.title")} hint=${t("queue.hint")} />
    <p><${Button} onClick=${changed}>${t("refresh")}<//></p>
    <${Loaded} from=${found}>${({ lanes, waits, failed, waiting_for_key: keyless }) => html`
      ${lanes.length ? html`<${Table} label=${t("queue.title")} columns=${ofLanes} rows=${lanes} />` : html`<${Empty}>${t("queue.empty")}<//>`}
      ${waits.length > 0 && html`<h2>${t("queue.waits")}</h2><${Table} label=${t("queue.waits")} columns=${ofWaits} rows=${waits} />`}
      ${keyless.length > 0 && html`<h2>${t("queue.keyless")}</h2><p class="warning">${t("queue.keylessHint")}</p>
        <${Table} label=${t("queue.keyless")} columns=${[...whose, [t("queue.waiting"), (each) => number(each.jobs)]]} rows=${keyless} />`}
      <h2>${t("queue.failedJobs")}</h2>
      ${failed.length
        ? html`<p><${Button} kind="primary" onClick=${() => retry("/queue/retry")}>${t("queue.retryAll")}<//></p>
            <${Table} label=${t("queue.failedJobs")} columns=${ofFailed} rows=${failed} />`
        : html`<${Empty}>${t("queue.noneFailed")}<//>`}`}<//>`;
}
