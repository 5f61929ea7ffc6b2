import { deserialize, serialize } from 'node:v8';
import { deflateRawSync, inflateRawSync } from 'node:zlib';
import type { DeadLetter } from '../operate/dead-letter.js';
import { timeSlicer } from './time-slicer.js';

/** `omittedBytes` is the size of a body for which there was no room. */
export type StoredLetter = DeadLetter & { readonly omittedBytes?: number };

interface Block {
  readonly firstRow: number;
  readonly packed: Uint8Array;
}

const BLOCK_LETTERS = 128;
const BLOCK_BODY_BYTES = 256 * 1024;
const MAX_BODY_BYTES = 1024 * 1024;
const NO_BODY = Buffer.alloc(0);

/**
 * The dead letters of one scan, numbered from 0, so that searching and opening them does not read the queue again.
 * They are compressed in blocks: letters of one queue repeat each other's headers, stacks and field names.
 */
export class LetterStore {
  length = 0;
  bytes = 0;
  /** Letters that are kept without their body. */
  omitted = 0;

  private readonly blocks: Block[] = [];

  /** Past `bodyBudget` bytes in all, it keeps no more bodies. */
  constructor(private readonly bodyBudget: number) {}

  /** Keeps one block's worth of `letters`, from `start` on, and returns how many that is. */
  addBlock(letters: readonly DeadLetter[], start: number): number {
    const block: StoredLetter[] = [];
    let bodyBytes = 0;
    for (const letter of letters.slice(start, start + BLOCK_LETTERS)) {
      const { length } = letter.body;
      const fits = length <= MAX_BODY_BYTES && this.bytes < this.bodyBudget;
      block.push(fits ? letter : { ...letter, body: NO_BODY, omittedBytes: length });
      if (!fits) this.omitted++;
      else if ((bodyBytes += length) >= BLOCK_BODY_BYTES) break;
    }
    // Copied, since zlib returns part of a larger buffer.
    const packed = new Uint8Array(deflateRawSync(serialize(block), { level: 1 }));
    this.blocks.push({ firstRow: this.length, packed });
    this.length += block.length;
    this.bytes += packed.length;
    return block.length;
  }

  /** Yields the letters of `rows`, and lets the event loop turn now and then. */
  async *read(rows: Iterable<number>): AsyncGenerator<[row: number, letter: StoredLetter]> {
    let firstRow = 0;
    let letters: StoredLetter[] = [];
    const yieldIfDue = timeSlicer();
    for (const row of rows) {
      await yieldIfDue();
      if (!letters[row - firstRow]) {
        const block = this.blocks.findLast((candidate) => candidate.firstRow <= row)!;
        firstRow = block.firstRow;
        letters = deserialize(inflateRawSync(block.packed)) as StoredLetter[];
      }
      yield [row, letters[row - firstRow]!];
    }
  }
}
