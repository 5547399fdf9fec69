// Reads ISO 8601 dates and times, in the extended format (2026-03-29T14:30) and the basic one (20260329T1430).

export const DAY = 86_400_000;

// A year alone is left out, because 1430 would more often be meant as a time.
const DATE = String.raw`(?<year>\d{4})(?:${[
  String.raw`(?<dash>-?)(?<month>\d\d)\k<dash>(?<day>\d\d)`,
  String.raw`-(?<wholeMonth>\d\d)$`,
  String.raw`-?W(?<week>\d\d)(?:-?(?<weekday>[1-7])|$)`,
  String.raw`-?(?<ordinal>\d{3})`,
].join("|")})`;
const TIME = String.raw`(?<hour>\d\d)(?:(?<colon>:?)(?<minute>\d\d)(?:\k<colon>(?<second>\d\d))?)?`;
const FRACTION = String.raw`[.,](?<fraction>\d+)`;
const OFFSET = String.raw`Z|UTC|GMT|[+-](?:[01]\d|2[0-3])(?::?[0-5]\d){0,2}`;
// A time with no date needs a T or a colon, which tells it from a date.
const BEFORE_TIME = String.raw`(?<=\d)(?:T| +)|^T|^(?=\d\d:)`;
const ZONE = String.raw`\[!?(?<zone>[\w/+-]+)\]`;
const FORM = new RegExp(
  String.raw`^(?=[\dT])(?:${DATE})?(?:(?:${BEFORE_TIME})${TIME}(?:${FRACTION})? ?(?<offset>${OFFSET})?)?(?:${ZONE})?$`,
  "i",
);

/** Its text goes to the client. */
export class Failure extends Error {}

/**
 * `day` is the date's midnight as if it were in UTC, and `time` is the milliseconds since then.
 * `day`, `offset` and `zone` are undefined if the text has none.
 */
export function parse(text) {
  const fields = FORM.exec(text.trim().replace("\u2212", "-"))?.groups; // The standard's own minus sign.
  const day = fields?.year && midnightOf(fields);
  const time = fields ? sinceMidnight(fields) : NaN;
  if (Number.isNaN(day) || Number.isNaN(time)) {
    const advice = "Write it like 2026-03-29T14:30 or 2026-03-29T14:30:00+02:00.";
    throw new Failure(`${JSON.stringify(text)} is not a valid date and time. ${advice}`);
  }
  const offset = fields.offset?.replace(/^[a-z]+$/i, "Z");
  return { day, time, offset, zone: fields.zone, isLeapSecond: fields.second === "60" };
}

export function offsetMilliseconds(offset) {
  const [hours = 0, minutes = 0, seconds = 0] = (offset.match(/\d\d/g) ?? []).map(Number);
  return (offset.startsWith("-") ? -1000 : 1000) * (hours * 3600 + minutes * 60 + seconds);
}

/** NaN if there is no such day. Date would roll 30 February over into March. */
function midnightOf({ year, wholeMonth, month = wholeMonth, day = 1, week, weekday = 1, ordinal }) {
  // Date.UTC would read the year 0099 as 1999.
  const dateOf = (month, day) => new Date(new Date(0).setUTCFullYear(year, month - 1, day));
  const isInYear = (date) => date.getUTCFullYear() === Number(year);
  if (week) {
    // Week 1 is the one with 4 January in it, and a week belongs to the year of its Thursday.
    const monday = 4 - ((dateOf(1, 4).getUTCDay() + 6) % 7) + (week - 1) * 7;
    return isInYear(dateOf(1, monday + 3)) ? dateOf(1, monday + (weekday - 1)).getTime() : NaN;
  }
  const date = ordinal ? dateOf(1, ordinal) : dateOf(month, day);
  return isInYear(date) && (ordinal || date.getUTCMonth() === month - 1) ? date.getTime() : NaN;
}

/** NaN if there is no such time. 24:00 is the end of the day, and a leap second counts as the second before it. */
function sinceMidnight({ hour = 0, minute, second, fraction = "0" }) {
  const lastUnit = second ? 1000n : minute ? 60_000n : 3_600_000n;
  const part = Number((BigInt(fraction) * lastUnit) / 10n ** BigInt(fraction.length));
  const time = ((hour * 60 + Number(minute ?? 0)) * 60 + Math.min(second ?? 0, 59)) * 1000 + part;
  return minute > 59 || second > 60 || time > DAY ? NaN : time;
}
