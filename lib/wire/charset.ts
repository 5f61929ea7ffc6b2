import { isAscii, isUtf8 } from 'node:buffer';
import { TextDecoder } from 'node:util';
import { PermanentError } from '../common/errors.js';
import { show } from '../common/schema.js';

/** From about this size, Node keeps a Latin-1 string outside the heap, where freeing it takes a full collection. */
const EXTERNAL_FROM = 1_000_000;
const UTF_8 = new TextDecoder('utf-8', { fatal: true });
const UTF_16_BE = new TextDecoder('utf-16be', { fatal: true });

/** Turns bodies into text, by what their sender calls their charset. */
export class Charset {
  /** The label that counts: the first one that is known, or else the first. */
  readonly label: string;
  /** Where the label names no charset, a body is read if it is plainly UTF-8. */
  readonly isUnknown: boolean;

  private readonly decoder: TextDecoder;
  private readonly encoding: string;

  constructor(labels: readonly string[]) {
    const known = labels.find(decoderFor);
    this.label = known ?? labels[0] ?? 'utf-8';
    this.isUnknown = labels.length > 0 && known === undefined;
    this.decoder = decoderFor(this.label) ?? UTF_8;
    this.encoding = this.decoder.encoding;
  }

  /** Throws a `PermanentError` that names the cause. */
  decode(body: Buffer, isJson: boolean): string {
    if (this.isUnknown && !isPlainlyUtf8(body)) throw this.unknown();
    // Most bodies are ASCII, which needs a copy and no decoding.
    if (this.encoding === 'utf-8' && isAscii(body)) {
      return body.toString(body.length < EXTERNAL_FROM ? 'latin1' : 'utf8');
    }
    try {
      return this.decodeStrictly(body, isJson);
    } catch (cause) {
      const problem = `the body is not valid in the charset ${show(this.label)}`;
      throw new PermanentError(`${problem}; state the real one, or a binary type, in contentType`, { cause });
    }
  }

  unknown(cause?: unknown): PermanentError {
    return new PermanentError(
      `the body cannot be read, and its label ${show(this.label)} is not a known charset or encoding; ` +
        'send UTF-8, plain or as gzip, or decode it in a codec',
      cause === undefined ? undefined : { cause },
    );
  }

  private decodeStrictly(body: Buffer, isJson: boolean): string {
    const { label, encoding, decoder } = this;
    // TextDecoder follows browsers, for which ASCII means windows-1252 and UTF-16 is always little-endian.
    if (label.endsWith('ascii') && !isAscii(body)) throw new RangeError('a byte is over 127');
    if (encoding === 'utf-16le' && body[0] === 0xfe && body[1] === 0xff) return UTF_16_BE.decode(body);
    // JSON in UTF-16 always has zero bytes, so without any the label is wrong.
    if (isJson && encoding.startsWith('utf-16') && isPlainlyUtf8(body)) return UTF_8.decode(body);
    return decoder.decode(body);
  }
}

/** Python and Java spell labels their own way, such as `latin-1`, `utf_16_le` and `ISO8859_1`. */
function decoderFor(label: string): TextDecoder | undefined {
  const bare = label.replace(/[-_]/g, '');
  for (const spelling of [label, label.replaceAll('_', '-'), bare, bare.replace(/^utf/, 'utf-')]) {
    try {
      return new TextDecoder(spelling, { fatal: true });
    } catch {
      // Not a label of the Encoding Standard.
    }
  }
  return undefined;
}

function isPlainlyUtf8(body: Buffer): boolean {
  return isUtf8(body) && !body.includes(0);
}
