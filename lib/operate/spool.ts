import { randomUUID } from 'node:crypto';
import { closeSync, openSync, readSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Message } from '../wire/message.js';

const MAX_BYTES_IN_MEMORY = 16 * 1024 * 1024;

interface Entry {
  readonly message: Message;
  readonly size: number;
  /** Where its body is in the file, if not in `message`. */
  readonly position?: number;
}

/**
 * Deliveries that await their turn. The broker limits them by number, and cannot be told a size, so bodies past a limit
 * wait in a temporary file. It has no name from the start, and ends with the process.
 */
export class Spool {
  private readonly entries: Entry[] = [];
  private bytesInMemory = 0;
  private file: number | undefined;
  private fileSize = 0;

  get length(): number {
    return this.entries.length;
  }

  push(message: Message): void {
    const size = message.content.length;
    const fits = this.length === 0 || this.bytesInMemory + size <= MAX_BYTES_IN_MEMORY;
    const position = fits ? undefined : this.spill(message.content);
    if (position === undefined) this.bytesInMemory += size;
    const kept = position === undefined ? message : { ...message, content: Buffer.alloc(0) };
    this.entries.push({ message: kept, size, position });
  }

  /** The oldest, as many as fit in memory. */
  take(): Message[] {
    let bytes = 0;
    const end = this.entries.findIndex(({ size }, at) => (bytes += size) > MAX_BYTES_IN_MEMORY && at > 0);
    const messages = this.entries.splice(0, end < 0 ? Infinity : end).map((entry) => this.restore(entry));
    if (this.length === 0) this.clear();
    return messages;
  }

  clear(): void {
    if (this.file !== undefined) closeSync(this.file);
    this.file = undefined;
    this.entries.length = this.bytesInMemory = this.fileSize = 0;
  }

  /** Synchronous, so that the socket is read no faster than the file is written. Undefined where it cannot be. */
  private spill(body: Buffer): number | undefined {
    if (Number.isNaN(this.fileSize)) return undefined;
    try {
      if (this.file === undefined) {
        const path = join(tmpdir(), `warren-${randomUUID()}`);
        this.file = openSync(path, 'wx+', 0o600);
        rmSync(path);
      }
      writeFileSync(this.file, body);
      return (this.fileSize += body.length) - body.length;
    } catch {
      // The disk is full or read-only.
      this.fileSize = NaN;
      return undefined;
    }
  }

  private restore({ message, size, position }: Entry): Message {
    if (position === undefined) {
      this.bytesInMemory -= size;
      return message;
    }
    const content = Buffer.allocUnsafe(size);
    if (readSync(this.file as number, content, 0, size, position) < size) throw new Error('A temporary file was cut');
    return { ...message, content };
  }
}
