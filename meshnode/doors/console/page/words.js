// Formats numbers, ages and times.

const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
];

export const number = (value) => value.toLocaleString("en");

export const spaced = (name) => name.replaceAll("_", " ");

export const entries = (count) => counted(count, "entry", "entries");

export function counted(count, one, many = `${one}s`) {
  return `${number(count)} ${count === 1 ? one : many}`;
}

export function age(seconds) {
  const [size, unit] = UNITS.find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.floor(Math.max(seconds, 0) / size)} ${unit}`;
}

export function milliseconds(value) {
  return `${value.toFixed(value < 10 ? 1 : 0)} ms`;
}

export function moment(iso) {
  return new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

export function shortened(text, length) {
  const half = Math.floor((length - 1) / 2);
  return text.length > length ? `${text.slice(0, half)}…${text.slice(-half)}` : text;
}
