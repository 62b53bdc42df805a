// Figures and lists as words.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @param {number} number */
export const whole = (number) => grouped.format(number);

/**
 * @param {number} number
 * @param {string} one
 * @param {string} many
 */
export const count = (number, one, many = `${one}s`) =>
  `${whole(number)} ${number === 1 ? one : many}`;

/** @param {number} fraction */
export function percent(fraction) {
  const value = 100 * fraction;
  if (value > 0 && value < 0.001) return "<0.001%";
  return `${value.toFixed(value === 0 || value >= 1 ? 1 : value >= 0.1 ? 2 : 3)}%`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(UNITS.length - 1, Math.floor(Math.log2(bytes || 1) / 10));
  const value = bytes / 1024 ** power;
  return `${value.toFixed(power && value < 10 ? 1 : 0)} ${UNITS[power]}`;
}

/** @param {number} ms */
export const seconds = (ms) => `${(ms / 1000).toFixed(4)} s`;

/**
 * @param {string[]} names
 * @param {number} most
 */
export function some(names, most = 6) {
  if (names.length <= most) return names.join(", ");
  return `${names.slice(0, most - 1).join(", ")} and ${whole(names.length - most + 1)} more`;
}

/** @param {number} side */
export const sideName = (side) => (side < 26 ? String.fromCharCode(65 + side) : `${side + 1}`);

/** @param {unknown} error */
export const reasonOf = (error) => (error instanceof Error ? error.message : `${error}`);
