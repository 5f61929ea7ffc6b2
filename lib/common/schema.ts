import { inspect } from 'node:util';
import { printable } from './reason.js';

/** What an option accepts, and how to say so. */
export interface Rule {
  readonly expected: string;
  accepts(value: unknown): boolean;
  /** The rules for the members, where the value is an object. */
  readonly members?: Readonly<Record<string, Rule>>;
  readonly required?: boolean;
  /** The value never appears in a message. */
  readonly secret?: boolean;
}

/** One rule for each option of `T`. */
export type Schema<T> = { readonly [Option in keyof T]-?: Rule };

export const MAX_TIMER_MS = 2 ** 31 - 1;

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export const rule = (expected: string, accepts: Rule['accepts']): Rule => ({ expected, accepts });
export const required = (inner: Rule): Rule => ({ ...inner, required: true });
export const flag = rule('true or false', (value) => typeof value === 'boolean');
export const func = rule('a function', (value) => typeof value === 'function');
export const record = rule('an object', isRecord);
export const text = (minBytes: number, maxBytes: number): Rule =>
  rule(
    `a string of ${minBytes} to ${maxBytes} bytes`,
    (value) => typeof value === 'string' && value.length >= minBytes && Buffer.byteLength(value) <= maxBytes,
  );
export const whole = (min: number, max: number): Rule =>
  rule(
    `a whole number from ${min} to ${max}`,
    (value) => typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max,
  );
export const oneOf = (...choices: readonly string[]): Rule =>
  rule(choices.map((choice) => `'${choice}'`).join(' or '), (value) => choices.includes(value as string));
export const listOf = (item: Rule): Rule =>
  rule(
    `a list, not empty, each item ${item.expected}`,
    (value) => Array.isArray(value) && value.length > 0 && value.every((member) => item.accepts(member)),
  );
export const shape = <T>(members: Schema<T>): Rule => ({
  ...rule(`{ ${Object.keys(members).join(', ')} }`, isRecord),
  members,
});
export const either = (...rules: readonly Rule[]): Rule => ({
  expected: rules.map(({ expected }) => expected).join(', or '),
  accepts: (value) => rules.some((one) => one.accepts(value)),
  members: rules.find(({ members }) => members)?.members,
});

export function show(value: unknown): string {
  return printable(inspect(value, { depth: 2, breakLength: Infinity, maxStringLength: 80 }));
}

/** Every problem with `options`, each naming the option by its full path, its value and the fix. */
export function problemsIn(options: object, schema: Readonly<Record<string, Rule>>, prefix = ''): string[] {
  const values = options as Record<string, unknown>;
  const unknown = Object.keys(values)
    .filter((option) => !Object.hasOwn(schema, option))
    .map((option) => `${prefix}${printable(option)} is not an option; use one of ${Object.keys(schema).join(', ')}`);
  const wrong = Object.entries(schema).flatMap(([option, check]) =>
    problemsWith(values[option], check, prefix + option),
  );
  return [...unknown, ...wrong];
}

export function problemsWith(value: unknown, check: Rule, path: string): string[] {
  if (value === undefined && !check.required) return [];
  if (check.accepts(value)) return check.members && isRecord(value) ? problemsIn(value, check.members, `${path}.`) : [];
  return [`${path} is ${check.secret && value !== undefined ? 'not valid' : show(value)}; set it to ${check.expected}`];
}

/** The options that have a value, so that spreading them leaves defaults alone. */
export function defined<T extends object>(options: T | undefined): Partial<T> {
  return Object.fromEntries(Object.entries(options ?? {}).filter(([, value]) => value !== undefined)) as Partial<T>;
}
