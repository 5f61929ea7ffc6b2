// AMQP's strings are bytes, and other stacks put binary ids in them. Where they are not UTF-8, each byte over 127
// stands as a lone surrogate from U+DC80 to U+DCFF. No real text has one, so the string is unique and can be sent again.
import { isUtf8 } from 'node:buffer';

const ESCAPE_BASE = 0xdc00;
const ESCAPED_BYTES = /([\udc80-\udcff]+)/u;

export function stringFromBytes(bytes: Buffer): string {
  if (isUtf8(bytes)) return bytes.toString();
  const escape = (char: string): string => String.fromCharCode(ESCAPE_BASE + char.charCodeAt(0));
  return bytes.toString('latin1').replace(/[\x80-\xff]/g, escape);
}

export function bytesFromString(text: string): Buffer {
  // The escaped runs are at the odd places, and latin1 keeps the low byte of each code unit.
  return Buffer.concat(text.split(ESCAPED_BYTES).map((part, at) => Buffer.from(part, at % 2 ? 'latin1' : 'utf8')));
}

export function byteLengthOf(text: string): number {
  const length = Buffer.byteLength(text);
  return length > text.length && hasEscapedBytes(text) ? bytesFromString(text).length : length;
}

/** Whether the string stands for bytes that are not UTF-8. */
export function hasEscapedBytes(text: string | undefined): boolean {
  return text !== undefined && ESCAPED_BYTES.test(text);
}

/** Whether it has U+FFFD, which an ordinary decoder puts in the place of any bytes that it cannot read. */
export function hasReplacementCharacter(text: string | undefined): boolean {
  return text !== undefined && text.includes('\ufffd');
}
