import type { ValidationError } from '@nestjs/common';
import type { StandardSchemaV1 } from '@standard-schema/spec';

const MAX_VIOLATIONS = 10;
const MAX_TEXT_LENGTH = 200;

/**
 * One line with the path, the rule and the message of the first ten violations. A value appears in it only where a
 * rule's own message quotes it.
 */
export function describeViolations(errors: ValidationError[]): string {
  return firstOf(violationsOf(errors, ''));
}

/** The same for a Standard Schema, whose issues name no rule. */
export function describeIssues(issues: readonly StandardSchemaV1.Issue[]): string {
  return firstOf(linesOf(issues));
}

function firstOf(violations: Iterable<string>): string {
  const described: string[] = [];
  for (const violation of violations) {
    if (described.length === MAX_VIOLATIONS) return `${described.join('; ')}; and more`;
    described.push(violation);
  }
  return described.join('; ');
}

function* violationsOf(errors: ValidationError[], parentPath: string): Generator<string> {
  for (const { property, constraints, children } of errors) {
    // An error about an object as a whole has no property.
    const path = parentPath && property !== undefined ? `${parentPath}.${property}` : (property ?? parentPath);
    for (const [rule, message] of Object.entries(constraints ?? {})) {
      yield `${excerpt(path || 'payload')}: ${excerpt(rule)}${message ? ` (${excerpt(message)})` : ''}`;
    }
    yield* violationsOf(children ?? [], path);
  }
}

function* linesOf(issues: readonly StandardSchemaV1.Issue[]): Generator<string> {
  for (const { path, message } of issues) {
    const keys = Array.from(path ?? [], (segment) => String(typeof segment === 'object' ? segment.key : segment));
    yield `${excerpt(keys.join('.') || 'payload')}: ${excerpt(message)}`;
  }
}

/** Senders choose the keys that paths and messages name, so these may be long or hold line breaks and escapes. */
function excerpt(text: string): string {
  const short = text.length > MAX_TEXT_LENGTH ? `${text.slice(0, MAX_TEXT_LENGTH)}...` : text;
  return short.replace(/[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu, (mark) => `\\u{${mark.codePointAt(0)?.toString(16)}}`);
}
