const SIGNED_NUMBER = /^([+-]?)([\d.,_]*\d[\d.,_]*)(e[+-]?\d+)?$/;
// Groups of three digits, or of two before the last as in India.
const GROUPED_INTEGER = /^[1-9]\d{0,2}([.,_])(?:\d{3}\1)*\d{3}$|^[1-9]\d?([.,_])(?:\d{2}\2)+\d{3}$/;

/** Unicode encodes each script's digits in order from zero, in runs of ten. */
function convertDigit(digit) {
  let value = 0;
  while (/\p{Nd}/u.test(String.fromCodePoint(digit.codePointAt(0) - value - 1))) value++;
  return value % 10;
}

/** Converts digits and signs to ASCII, and separators that can only group digits to "_". */
function normalizeNumberText(text) {
  return text
    .normalize("NFKC")
    .replace(/\p{Cf}/gu, "")
    .trim()
    .toLowerCase()
    .replace(/\p{Nd}/gu, convertDigit)
    .replace(/^[\p{Pd}−]\s*/u, "-")
    .replace(/[\s'’٬]/g, "_")
    .replace("٫", ".");
}

function getDecimalSeparator(locale) {
  return normalizeNumberText((1.5).toLocaleString(locale))[1];
}

/**
 * The values that `text` can denote: none if it is not a number, and two if it is ambiguous.
 *
 * Either "." or "," may be the decimal separator. Only text such as "1,500" is valid both ways,
 * and it is resolved if all `locales` have the same separator.
 */
function parseNumber(text, locales) {
  const match = SIGNED_NUMBER.exec(normalizeNumberText(text));
  if (!match) return [];
  const [, sign, mantissa, exponent = ""] = match;
  const parseWith = (separator) => {
    const [integer, fraction = "", ...rest] = mantissa.split(separator);
    const isValid = /^\d*$/.test(fraction) && (/^\d*$/.test(integer) || GROUPED_INTEGER.test(integer));
    return isValid && !rest.length ? Number(`${sign}${integer.replace(/\D/g, "")}.${fraction}${exponent}`) : NaN;
  };
  const parseWithEach = (separators) => [...new Set(separators.map(parseWith))].filter(Number.isFinite);
  const values = parseWithEach([".", ","]);
  return values.length > 1 ? parseWithEach(locales.map(getDecimalSeparator)).sort((a, b) => a - b) : values;
}

/**
 * The values in hours that a duration such as "9:15" can denote.
 *
 * `unit` is "h:m", "m:s" or "h:m:s". In the last, a text of two fields is ambiguous.
 */
function parseDuration(text, unit, locales) {
  const [first, ...rest] = normalizeNumberText(text).split(":");
  if (!rest.length) return parseNumber(text, locales).map((value) => (unit === "m:s" ? value / 60 : value));
  if (rest.length > 2 || !/^-?\d+$/.test(first) || !rest.every((field) => /^[0-5]\d$/.test(field))) return [];
  const total = rest.reduce((sum, field) => 60 * sum + Number(field), Math.abs(first));
  const divisors = rest.length === 2 ? [3600] : { "h:m": [60], "m:s": [3600], "h:m:s": [3600, 60] }[unit];
  return divisors.map((divisor) => (first.startsWith("-") ? -total : total) / divisor);
}

function formatDuration(hours, unit) {
  const fields = [Math.round(Math.abs(hours) * (unit === "h:m" ? 60 : 3600))];
  while (fields.length < unit.split(":").length) {
    fields.splice(0, 1, Math.floor(fields[0] / 60), String(fields[0] % 60).padStart(2, "0"));
  }
  return (hours < 0 ? "-" : "") + fields.join(":");
}

/** Converts between a column's stored values and text in its `unit`. Percentages are stored as fractions. */
function createNumberCodec(unit = "", locales, formatPlain) {
  if (unit.includes(":")) {
    return { parse: (text) => parseDuration(text, unit, locales), format: (hours) => formatDuration(hours, unit) };
  }
  if (unit === "%") {
    return {
      parse: (text) => parseNumber(text.replace(unit, ""), locales).map((value) => Number((value / 100).toPrecision(15))),
      format: (fraction) => `${formatPlain(100 * fraction)}%`,
    };
  }
  return { parse: (text) => parseNumber(text.toLowerCase().replace(unit, ""), locales), format: formatPlain };
}
