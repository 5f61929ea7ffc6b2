// JSON in which an integer past 2^53 is a `bigint`. Everything else is as `JSON.parse` and `JSON.stringify` have it.

/** The time that it takes to read and write a `bigint` grows faster than its length. */
const MAX_INTEGER_DIGITS = 4_096;
/** Walking a value is several times cheaper than scanning its text, but megabytes of brackets take seconds to parse. */
const PARSE_FIRST_UP_TO = 2 * 1024 * 1024;
const LONG_INTEGER = /^(-?\d{16,})(?:\.0+)?$/;

/** TypeScript has no types yet for JSON's source text. */
const SOURCE_JSON = JSON as unknown as {
  parse(text: string, reviver: (key: string, value: unknown, context: { source: string }) => unknown): unknown;
  rawJSON(text: string): object;
};

/** The text is JSON, but past a limit. The message goes on from a subject such as "the body". */
export class JsonLimitError extends RangeError {}

/** Throws a `SyntaxError` for what is not JSON, and a `JsonLimitError` for what is too deep or too long a number. */
export function parseJson(text: string, maxDepth = Infinity): unknown {
  if (text.length > PARSE_FIRST_UP_TO && textNestsDeeperThan(text, maxDepth)) throw tooDeep(maxDepth);
  const value: unknown = JSON.parse(text);
  return hasUnsafeNumber(value, maxDepth, maxDepth) ? parseWithBigInts(text) : value;
}

/** Writes a `bigint` as a number. Like `JSON.stringify`, it gives `undefined` for a function or for `undefined`. */
export function stringifyJson(value: unknown): string {
  try {
    return JSON.stringify(value);
  } catch {
    // Throws again unless a bigint was the only cause.
    return JSON.stringify(value, (_, part: unknown) =>
      typeof part === 'bigint' ? SOURCE_JSON.rawJSON(String(part)) : part,
    );
  }
}

function parseWithBigInts(json: string): unknown {
  return SOURCE_JSON.parse(json, (_, value, { source }) => {
    if (typeof value !== 'number' || Number.isSafeInteger(value)) return value;
    const integer = LONG_INTEGER.exec(source)?.[1];
    if (integer === undefined) return value;
    if (integer.length <= MAX_INTEGER_DIGITS) return BigInt(integer);
    throw new JsonLimitError(`has an integer of over ${MAX_INTEGER_DIGITS} digits; send it as a string`);
  });
}

/** One walk serves both checks, so it visits everything, and throws where no `levels` are left. */
function hasUnsafeNumber(value: unknown, levels: number, maxDepth: number): boolean {
  if (typeof value === 'number') return Math.abs(value) > Number.MAX_SAFE_INTEGER;
  if (typeof value !== 'object' || value === null) return false;
  if (levels === 0) throw tooDeep(maxDepth);
  let isFound = false;
  if (Array.isArray(value)) {
    for (const item of value)
      if (typeof item !== 'string' && hasUnsafeNumber(item, levels - 1, maxDepth)) isFound = true;
    return isFound;
  }
  for (const key in value) {
    const member = (value as Record<string, unknown>)[key];
    if (typeof member !== 'string' && hasUnsafeNumber(member, levels - 1, maxDepth)) isFound = true;
  }
  return isFound;
}

function tooDeep(maxDepth: number): JsonLimitError {
  return new JsonLimitError(`nests deeper than ${maxDepth} levels; flatten it or raise maxDepth`);
}

function textNestsDeeperThan(json: string, levels: number): boolean {
  let depth = 0;
  let isInString = false;
  for (let at = 0; at < json.length; at++) {
    const char = json[at];
    if (char === '\\') at++;
    else if (char === '"') isInString = !isInString;
    else if (isInString) continue;
    else if (char === ']' || char === '}') depth--;
    else if ((char === '[' || char === '{') && ++depth > levels) return true;
  }
  return false;
}
