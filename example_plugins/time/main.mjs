#!/usr/bin/env node
// The tools: one JSON request on stdin, one JSON value on stdout.

import { json } from "node:stream/consumers";

import { Failure } from "./iso8601.mjs";
import { Zone } from "./zones.mjs";

const tools = {
  now({ zone }) {
    const unix = Math.floor(Date.now() / 1000);
    return { ...new Zone(zone).describe(unix * 1000), unix };
  },

  convert({ time, from_zone, to_zones }) {
    const from = new Zone(from_zone);
    const instant = from.read(time);
    const to = to_zones.map((name) => new Zone(name).describe(instant));
    return { from: from.describe(instant), to, unix: instant / 1000 };
  },

  difference({ start, end, zone, end_zone = zone }) {
    const [startZone, endZone] = [new Zone(zone), new Zone(end_zone)];
    const from = startZone.read(start);
    const to = end === undefined ? Date.now() : endZone.read(end);
    const seconds = (to - from) / 1000;
    return { start: startZone.describe(from), end: endZone.describe(to), seconds, duration: inWords(seconds) };
  },
};

function inWords(seconds) {
  let left = Math.floor(Math.abs(seconds));
  const parts = [];
  for (const [unit, size] of Object.entries({ day: 86_400, hour: 3600, minute: 60, second: 1 })) {
    const count = Math.floor(left / size);
    left %= size;
    if (count) parts.push(`${count} ${unit}${count === 1 ? "" : "s"}`);
  }
  return parts.length ? `${seconds < 0 ? "minus " : ""}${parts.join(" ")}` : "0 seconds";
}

const request = await json(process.stdin);
try {
  console.log(JSON.stringify(tools[request.tool](request.arguments)));
} catch (error) {
  if (!(error instanceof Failure)) throw error;
  console.log(JSON.stringify({ error: error.message }));
  process.exitCode = 1;
}
