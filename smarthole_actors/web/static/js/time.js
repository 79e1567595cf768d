// Times in the reader's zone. The words are English, like the rest of the page.

const LOCALE = navigator.languages.find((each) => /^en(-[A-Z]{2})?$/.test(each)) ?? "en";
const CLOCK = new Intl.DateTimeFormat(LOCALE, { timeStyle: "short" });
const DATE = new Intl.DateTimeFormat(LOCALE, { dateStyle: "medium" });

export const clock = (when) => CLOCK.format(new Date(when));

export function day(when) {
  const midnight = (time) => new Date(time).setHours(0, 0, 0, 0);
  const daysAgo = Math.round((midnight(Date.now()) - midnight(when)) / 86_400_000);
  return ["Today", "Yesterday"][daysAgo] ?? DATE.format(new Date(when));
}

export const dayAndClock = (when) => `${day(when)}, ${clock(when)}`;

export const fullTime = (when) => `${DATE.format(new Date(when))}, ${clock(when)}`;

export function span(milliseconds) {
  const seconds = Math.max(1, Math.ceil(milliseconds / 1000));
  if (seconds < 60) return `${seconds} s`;
  const minutes = Math.round(seconds / 60);
  if (minutes < 120) return `${minutes} min`;
  const hours = Math.round(minutes / 60);
  return hours < 48 ? `${hours} hours` : `${Math.round(hours / 24)} days`;
}
