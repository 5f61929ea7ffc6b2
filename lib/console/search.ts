import type { DeadLetter } from '../operate/dead-letter.js';
import { payloadContains } from '../operate/payload.js';
import { reasonMatcher } from '../operate/reason-groups.js';
import { matchesTopic } from '../topology/matching.js';
import { timeSlicer } from './time-slicer.js';
import type { Filter } from './protocol.js';
import type { Scan } from './scan.js';

/** Matches a scan's dead letters against a filter's text and routing key. It unpacks each of them only once. */
export class Search {
  /** By row: 1 where the letter matches. */
  matches = new Uint8Array(0);

  private hasSeenQueue = false;
  private readonly text: string;
  private readonly hasReason: (reason: string) => boolean;
  private latest: Promise<void> = Promise.resolve();

  constructor(
    private readonly scan: Scan,
    private readonly filter: Filter,
  ) {
    this.text = filter.search?.toLowerCase() ?? '';
    this.hasReason = reasonMatcher(this.text);
  }

  /** How many payloads it has not seen. */
  get unsearched(): number {
    return this.text && !this.hasSeenQueue ? this.scan.store.omitted : 0;
  }

  /** Looks at the letters that the scan has read since the last call. */
  catchUp(): Promise<void> {
    return (this.latest = this.latest.then(async () => {
      const start = this.matches.length;
      const { length } = this.scan.store;
      if (start === length) return;
      const matches = new Uint8Array(length);
      matches.set(this.matches);
      const rows = Array.from({ length: length - start }, (_, at) => start + at);
      for await (const [row, letter] of this.scan.store.read(rows)) matches[row] = Number(this.accepts(letter));
      this.matches = matches;
    }));
  }

  /** Completes the search of a finished scan with whole letters from the queue. */
  async complete(read: (onLetters: (letters: DeadLetter[]) => Promise<void>) => Promise<unknown>): Promise<void> {
    await this.catchUp();
    const found = new Set<string>();
    const yieldIfDue = timeSlicer();
    await read(async (letters) => {
      for (const letter of letters) {
        await yieldIfDue();
        if (this.accepts(letter)) found.add(letter.fingerprint);
      }
    });
    for (const [row, { fingerprint }] of this.scan.entries.entries()) if (found.has(fingerprint)) this.matches[row] = 1;
    this.hasSeenQueue = true;
  }

  private accepts(letter: DeadLetter): boolean {
    const { routingKey } = this.filter;
    if (routingKey && !matchesTopic(routingKey, letter.routingKey)) return false;
    const has = (text: unknown): boolean => typeof text === 'string' && text.toLowerCase().includes(this.text);
    const { id, reason, properties } = letter;
    return (
      this.hasReason(reason) ||
      has(id) ||
      has(letter.routingKey) ||
      has(properties.correlationId) ||
      Object.values(properties.headers ?? {}).some(has) ||
      payloadContains(letter, this.text)
    );
  }
}
