import type { Properties } from '../../lib/wire/message.js';
import type { EventLoop } from './event-loop.js';

const SHOWN_HEADERS = /^x-(warren-(?!queue|exchange|routing-key|handler)|delivery-count|acquired-count)/;

/** What happened in one schedule, a line for each step. */
export class Trace {
  readonly lines: string[] = [];

  constructor(private readonly loop: EventLoop) {}

  write(line: string): void {
    const { current, localNow } = this.loop;
    if (current.isAlive) this.lines.push(`${localNow.toFixed(1).padStart(9)} ${current.name.padEnd(4)} ${line}`);
  }

  describe({ messageId, type, headers = {}, body }: Properties & { body?: Buffer }): string {
    const shown = Object.entries(headers).filter(([name]) => SHOWN_HEADERS.test(name));
    const facts = shown.map(([name, value]) => `${name.replace(/^x-(warren-)?/, '')}=${JSON.stringify(value)}`);
    return [messageId, ...(type ? [type, body?.toString().slice(0, 200)] : []), ...facts].join(' ');
  }
}
