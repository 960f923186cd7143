// A session's seconds as times of day, in the browser's zone.

const DAY_S = 86400;
const TICKS_MAX = 7;
const TICK_STEPS_S = [
  ...[1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1].flatMap((unit) => [unit, 2 * unit, 5 * unit]),
  ...[10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, DAY_S],
];

const twoDigits = (value) => String(value).padStart(2, "0");

// So many decimals tell times apart that lie this far apart.
const decimalsFor = (step_s) => (step_s >= 1 ? 0 : step_s >= 1e-3 ? 3 : 6);

class Clock {
  constructor({ started_at }) {
    this.origin_ms = Date.parse(started_at);
  }

  dateAt(seconds) {
    return new Date(this.origin_ms + Math.floor(Math.round(seconds * 1e6) / 1000));
  }

  time(seconds, decimals = 3) {
    if (seconds == null) return UNKNOWN;

    const at = this.dateAt(seconds);
    const micros = (this.origin_ms % 1000) * 1000 + Math.round(seconds * 1e6);
    const fraction = String(((micros % 1e6) + 1e6) % 1e6).padStart(6, "0");
    const whole = [at.getHours(), at.getMinutes(), at.getSeconds()].map(twoDigits).join(":");

    return decimals ? `${whole}.${fraction.slice(0, decimals)}` : whole;
  }

  day(seconds) {
    return this.dateAt(seconds).toLocaleDateString("sv-SE");
  }

  zone(seconds = 0) {
    const ahead = -this.dateAt(seconds).getTimezoneOffset();
    const [hours, minutes] = [Math.floor(Math.abs(ahead) / 60), Math.abs(ahead) % 60];

    return `UTC${ahead < 0 ? "−" : "+"}${twoDigits(hours)}:${twoDigits(minutes)}`;
  }

  between([from, to]) {
    const decimals = decimalsFor((to - from) / 10);
    const lastDay = this.day(to) === this.day(from) ? "" : `${this.day(to)} `;

    return `${this.time(from, decimals)} – ${lastDay}${this.time(to, decimals)}`;
  }

  // The round times of day in a range, as [seconds, label].
  ticks([from, to]) {
    const least_s = (to - from) / TICKS_MAX;
    const step = TICK_STEPS_S.find((it) => it >= least_s) ?? DAY_S * Math.ceil(least_s / DAY_S);
    const local_ms = this.origin_ms - 60000 * this.dateAt(from).getTimezoneOffset();
    const opened_s = (local_ms % (1000 * DAY_S)) / 1000;
    const label = (at) => (step < DAY_S ? this.time(at, decimalsFor(step)) : this.day(at));
    const ticks = [];

    for (let n = Math.ceil((from + opened_s) / step); n * step - opened_s <= to; n++)
      ticks.push(n * step - opened_s);
    return ticks.map((at) => [at, label(at)]);
  }
}
