// Moves between instants (milliseconds since 1970) and the clocks of a time zone.

import { existsSync, realpathSync } from "node:fs";

import { DAY, Failure, offsetMilliseconds, parse } from "./iso8601.mjs";

export class Zone {
  #offsets;

  /** With no name, it is this machine's zone. */
  constructor(name) {
    const advice = "Give UTC or an IANA name, such as Europe/Paris or America/New_York.";
    // Intl takes some abbreviations, but not as people mean them: its BST is in Bangladesh.
    if (name !== undefined && !/\/|^(UTC|GMT)$/i.test(name)) {
      throw new Failure(`${JSON.stringify(name)} is not the full name of a time zone. ${advice}`);
    }
    const timeZone = name ?? zoneOfTz();
    try {
      this.#offsets = new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" });
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      const source = name ? "" : ", which TZ names";
      throw new Failure(`There is no time zone ${JSON.stringify(timeZone)}${source}. ${advice}`);
    }
    this.name = timeZone ?? this.#offsets.resolvedOptions().timeZone ?? process.env.TZ;
  }

  /** What this zone's clocks show at an instant. */
  describe(instant) {
    const offset = this.#offsetAt(instant);
    const clock = new Date(instant + offsetMilliseconds(offset));
    return {
      zone: this.name,
      time: clock.toISOString().replace(/(\.000)?Z$/, offset),
      weekday: clock.toLocaleDateString("en-US", { timeZone: "UTC", weekday: "long" }),
    };
  }

  /** The instant that an ISO 8601 text means. Without an offset, it is read on this zone's clocks. */
  read(text) {
    const { day, time, offset, zone, isLeapSecond } = parse(text);
    const clocks = zone ? new Zone(zone) : this;
    const clock = (day ?? clocks.#today(offset)) + time;
    const instant = offset ? clock - offsetMilliseconds(offset) : clocks.#instantOf(clock, text);
    // Z gives only the moment, so it agrees with any zone.
    if (zone && offset && offset !== "Z" && instant + offsetMilliseconds(clocks.#offsetAt(instant)) !== clock) {
      const actual = clocks.#offsetAt(instant);
      throw new Failure(`${text} contradicts itself: ${zone} is at ${actual} then. Give the offset or the zone.`);
    }
    if (isLeapSecond && !new Date(instant).toISOString().includes("T23:59:59")) {
      throw new Failure(`${text} is not a valid time. Only the last minute of a UTC day has a second 60.`);
    }
    return instant;
  }

  /** Today's midnight on this zone's clocks, or at the given offset. */
  #today(offset) {
    const now = Date.now();
    return Math.floor((now + offsetMilliseconds(offset ?? this.#offsetAt(now))) / DAY) * DAY;
  }

  #instantOf(clock, text) {
    // The offsets of the day before and the day after are the only ones that can apply.
    const nearby = new Set([this.#offsetAt(clock - DAY), this.#offsetAt(clock + DAY)]);
    const candidates = [...nearby].map((offset) => clock - offsetMilliseconds(offset)).sort((a, b) => a - b);
    const instants = candidates.filter((instant) => instant + offsetMilliseconds(this.#offsetAt(instant)) === clock);
    if (instants.length === 1) return instants[0];

    const choices = candidates.map((instant) => this.describe(instant).time).join(" or ");
    const problem = instants.length
      ? `happens twice in ${this.name}, because the clocks go back`
      : `does not exist in ${this.name}, because the clocks go forward`;
    throw new Failure(`${text} ${problem}. Give ${choices}.`);
  }

  #offsetAt(instant) {
    const { value } = this.#offsets.formatToParts(instant).find((part) => part.type === "timeZoneName");
    return value.replace("GMT", "") || "+00:00";
  }
}

/** Undefined leaves it to Node, which would take a file or a daylight-saving rule in TZ for a fixed offset. */
function zoneOfTz() {
  if (/^:?\/etc\/localtime$/.test(process.env.TZ)) delete process.env.TZ;
  const tz = process.env.TZ?.replace(/^:/, "");
  if (tz === undefined || /^[A-Z]{3,}[+-]?\d\d?$/.test(tz)) return undefined; // Such as JST-9, which is fixed.
  const inDatabase = /^.*\/zoneinfo[^/]*\/(posix\/)?/;
  const path = tz.startsWith("/") && !inDatabase.test(tz) && existsSync(tz) ? realpathSync(tz) : tz;
  return path.replace(inDatabase, "") || "UTC";
}
