import { printable } from '../common/reason.js';

export type Level = 'log' | 'warn' | 'error';
export type Log = Record<Level, (message: string) => void>;

const WINDOW_MS = 10_000;
const LINES_PER_WINDOW = 10;
/** Past this many different topics in a window, the rest share one. */
const MAX_TOPICS = 100;

interface Topic {
  readonly level: Level;
  /** Lines past the allowance. Negative while some of it is left. */
  lines: number;
  lastLine: () => string;
}

/** Writes printable lines, and sums up a topic that repeats. */
export class ThrottledLog {
  private readonly topics = new Map<string, Topic>();
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly log: Log) {}

  /** `line` is asked for only if it is to be written. */
  write(level: Level, line: () => string, about: string, allowance = LINES_PER_WINDOW): void {
    const key = this.topics.size < MAX_TOPICS || this.topics.has(about) ? about : level;
    const topic = this.topics.get(key) ?? { level, lines: -allowance, lastLine: line };
    this.topics.set(key, topic);
    topic.lastLine = line;
    if (++topic.lines <= 0) this.log[level](printable(line()));
    this.timer ??= setTimeout(() => this.flush(), WINDOW_MS).unref();
  }

  flush(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    for (const { level, lines, lastLine } of this.topics.values()) {
      if (lines > 0) this.log[level](printable(`${lines} more like this were not logged: ${lastLine()}`));
    }
    this.topics.clear();
  }
}
