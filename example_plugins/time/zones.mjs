// Moves between instants (milliseconds since 1970) and the clocks of a time zone.

const DAY = 86_400_000;
const DATE_AND_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d(?:\.\d+)?)? ?(Z|[+-]\d\d:\d\d(?::\d\d)?)?)?$/;

/** Its text goes to the client. */
export class Failure extends Error {}

export class Zone {
  #offsets;

  /** With no name, it is this machine's zone. */
  constructor(name) {
    const advice = "Give UTC or an IANA name, such as Europe/Paris or America/New_York.";
    // Intl takes some abbreviations, but not as people mean them: its BST is in Bangladesh.
    if (name !== undefined && !/\/|^(UTC|GMT)$/i.test(name)) {
      throw new Failure(`${JSON.stringify(name)} is not the full name of a time zone. ${advice}`);
    }
    try {
      this.#offsets = new Intl.DateTimeFormat("en-US", { timeZone: name, timeZoneName: "longOffset" });
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      throw new Failure(`There is no time zone ${JSON.stringify(name)}. ${advice}`);
    }
    this.name = name ?? this.#offsets.resolvedOptions().timeZone;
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
    const { clock, offset } = parse(text);
    if (offset) return clock - offsetMilliseconds(offset);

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

/** `clock` is the reading as if it were in UTC. */
function parse(text) {
  const [matched, date, minute = "00:00", seconds = ":00", offset] = DATE_AND_TIME.exec(text) ?? [];
  const clock = matched ? Date.parse(`${date}T${minute}${seconds}Z`) : NaN;
  // Date rolls 30 February over into March, so the reading has to survive a round trip.
  const exists = !Number.isNaN(clock) && new Date(clock).toISOString().startsWith(`${date}T${minute}`);
  if (!exists || (offset && !/^(Z|.([01]\d|2[0-3])(:[0-5]\d)+)$/.test(offset))) {
    throw new Failure(
      `${JSON.stringify(text)} is not a valid date and time. Write it like 2026-03-29T14:30 or 2026-03-29T14:30:00+02:00.`,
    );
  }
  return { clock, offset };
}

function offsetMilliseconds(offset) {
  if (offset === "Z") return 0;
  const [hours, minutes, seconds = 0] = offset.slice(1).split(":").map(Number);
  return (offset.startsWith("-") ? -1000 : 1000) * (hours * 3600 + minutes * 60 + seconds);
}
