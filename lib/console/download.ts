import { once } from 'node:events';
import type { ServerResponse } from 'node:http';

/** The queue is held for as long as a download lasts. */
const STALLED_MS = 60_000;

/** An export on its way to a browser, no faster than the browser takes it. */
export class Download {
  private readonly lost = new AbortController();

  constructor(private readonly response: ServerResponse) {
    response.once('close', () => this.lost.abort());
  }

  readonly write = async (lines: string, cancelled: AbortSignal): Promise<void> => {
    this.begin();
    if (this.response.write(lines)) return;
    const giveUp = (): void => this.lost.abort();
    const timer = setTimeout(giveUp, STALLED_MS);
    cancelled.addEventListener('abort', giveUp);
    try {
      await once(this.response, 'drain', { signal: this.lost.signal });
    } catch (cause) {
      throw new Error('The browser stopped taking the download', { cause });
    } finally {
      clearTimeout(timer);
      cancelled.removeEventListener('abort', giveUp);
    }
  };

  /** An incomplete export ends with a broken connection, so that no client takes it for a complete one. */
  end(isWhole: boolean): void {
    this.begin();
    if (isWhole) this.response.end();
    else this.response.write('\n', () => this.response.destroy());
  }

  private begin(): void {
    if (!this.response.headersSent) this.response.writeHead(200, { 'content-type': 'application/jsonl' });
  }
}
