import { PermanentError } from '../../common/errors.js';
import { show } from '../../common/schema.js';
import type { KeyFunction, MessageInfo } from '../../options/handler-options.js';
import { keyText } from '../../wire/key-text.js';

/** The key that a user's function gives, as a string. Undefined where the message has none. */
export function keyOf(
  option: 'dedupe' | 'orderBy' | 'rateLimit.key',
  keyFunction: KeyFunction,
  payload: unknown,
  message: MessageInfo,
): string | undefined {
  const key = keyFunction(payload, message);
  if (key === undefined || key === null || key === '') return undefined;
  try {
    // Decoding can make two keys one. For dedupe that would drop a message; elsewhere they only share a line.
    return keyText(key) ?? (option === 'dedupe' ? undefined : String(key));
  } catch {
    throw new PermanentError(`the ${option} function returned ${show(key)}; return a string or a number`);
  }
}
