// Time zones. The server takes offsets such as "UTC+8", and may know names that the browser does not.

const OFFSET = /^(?:UTC|GMT)?([+-])(\d\d??):?(\d\d)?$/;
const MINUTE = 60_000;

export const browserZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

function isKnown(timeZone) {
  try {
    Intl.DateTimeFormat("en", { timeZone });
    return true;
  } catch {
    return false;
  }
}

// Returns a date and a zone in which the browser shows what a clock in `zone` shows.
export function inZone(date, zone = browserZone) {
  const offset = OFFSET.exec(zone.normalize("NFKC"));
  if (!offset) return [date, isKnown(zone) ? zone : undefined];

  const [, sign, hours, minutes = 0] = offset;
  const shift = (60 * Number(hours) + Number(minutes)) * MINUTE;
  return [new Date(date.getTime() + (sign === "-" ? -shift : shift)), "UTC"];
}
