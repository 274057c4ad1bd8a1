// Small helpers. Everything from the centre goes into the page as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

export const megahertz = (hz) => (hz / 1e6).toFixed(3);
export const percent = (share) => `${(100 * share).toFixed(share < 0.0995 && share > 0 ? 2 : 1)}%`;
export const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;

export function signed(value, digits = 0) {
  const size = Math.abs(value).toFixed(digits);
  return (Number(size) === 0 ? "" : value < 0 ? "−" : "+") + size;
}

export function length(seconds) {
  if (seconds < 1) return `${(seconds * 1e3).toFixed(0)} ms`;
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 2 : 0)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(0)} min` : `${(seconds / 3600).toFixed(0)} h`;
}
