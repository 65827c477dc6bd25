// Bar plots.

import { html } from "../view.js";
import { number, t } from "../words.js";

const WIDTH = 300, TOP = 15, BASE = 105;

// Each point has a `label`, a `value`, and a `place` from 0 up to `places`.
export function Plot({ title, headline, points, places, ends, top = Math.max(...points.map(({ value }) => value), 1), show = number }) {
  const step = WIDTH / places;
  function bar({ label, value, place }) {
    const height = value <= 0 ? 0 : Math.max(((BASE - TOP) * value) / top, 1);
    return html`<rect x=${(place + 0.1) * step} y=${BASE - height} width=${0.8 * step} height=${height}><title>${label}: ${show(value)}</title></rect>`;
  }
  return html`<section class="card"><h3>${title} <span class="soft">${headline}</span></h3>
    <svg viewBox="0 0 300 122" role="img" aria-label=${`${title}: ${headline}`}>
      ${[TOP, BASE].map((y) => html`<line x1="0" x2=${WIDTH} y1=${y} y2=${y} />`)}
      <text y="10">${show(top)}</text><text y="119">${ends[0]}</text><text x=${WIDTH} y="119" text-anchor="end">${ends[1]}</text>
      ${points.map(bar)}
    </svg>
  </section>`;
}

// The ten largest of the points, each of which has a `label` and a `value`.
export function Ranking({ title, points }) {
  const leading = points.filter(({ value }) => value).sort((one, other) => other.value - one.value).slice(0, 10);
  const row = ({ label, value }) => html`<li><span class="text" dir="auto">${label}</span><span>${number(value)}</span>
    <span class="bar" style=${{ width: `${(100 * value) / leading[0].value}%` }}></span></li>`;
  return html`<section class="card"><h3>${title}</h3>
    ${leading.length ? html`<ol class="ranking">${leading.map(row)}</ol>` : html`<p class="soft">${t("none")}</p>`}
  </section>`;
}
