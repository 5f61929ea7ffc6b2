import type { Arguments } from '../wire/format.js';

const wordsOf = (key: string): string[] => (key === '' ? [] : key.split('.'));

/** A topic exchange's rule: `*` is one word, `#` is any number. Takes time words x words, whatever the pattern. */
export function matchesTopic(pattern: string, key: string): boolean {
  const words = wordsOf(key);
  // reached[n]: the pattern so far can cover the first n words.
  let reached = [true, ...words.map(() => false)];
  for (const part of wordsOf(pattern)) {
    const before = reached;
    const first = before.indexOf(true);
    if (first < 0) return false;
    reached = before.map((_, n) =>
      part === '#' ? n >= first : before[n - 1] === true && (part === '*' || part === words[n - 1]),
    );
  }
  return reached[words.length] === true;
}

export function hasWildcard(pattern: string): boolean {
  return wordsOf(pattern).some((word) => word === '*' || word === '#');
}

/** Sorts the more specific pattern first: more literal words, then fewer `#`, then more `*`. */
export function bySpecificity(a: string, b: string): number {
  const count = (pattern: string, wildcard: string): number => wordsOf(pattern).filter((w) => w === wildcard).length;
  const literals = (pattern: string): number => wordsOf(pattern).length - count(pattern, '*') - count(pattern, '#');
  return literals(b) - literals(a) || count(a, '#') - count(b, '#') || count(b, '*') - count(a, '*');
}

/** A headers exchange's rule. Names that start with `x-` take part only where `x-match` ends in `-with-x`. */
export function matchesHeaders(binding: Arguments, headers: Arguments): boolean {
  const { 'x-match': mode = 'all', ...wanted } = binding as Record<string, string | number | boolean>;
  const names = Object.keys(wanted).filter((name) => String(mode).endsWith('-with-x') || !name.startsWith('x-'));
  const matches = (name: string): boolean => headers[name] === wanted[name];
  return String(mode).startsWith('any') ? names.some(matches) : names.every(matches);
}
