import { show } from '../common/schema.js';
import { deadName } from '../wire/format.js';
import type { Backend, WatchedQueue } from './backend.js';
import type { QueueSummary } from './protocol.js';
import { QueueChanges } from './queue-changes.js';
import { QueueView } from './queue-view.js';
import { Refusal, refusalFor } from './refusal.js';
import { MAX_SCAN_BYTES } from './scan.js';

export interface OpenQueue {
  readonly view: QueueView;
  readonly changes: QueueChanges;
}

export interface ConsoleSettings {
  readonly log: (line: string) => void;
  /** The memory for one scan. */
  readonly scanBytes?: number;
}

const COUNTS_SHARED_MS = 1_000;
const MAX_SCANS_AT_ONCE = 2;
/** What nobody has looked at for this long is dropped. */
const IDLE_MS = 15 * 60_000;

/** What the console holds for one broker: a connection for counting, and the scans that are being looked at. */
export class BrokerConsole {
  private readonly open = new Map<string, OpenQueue>();
  private readonly closing = new AbortController();
  private monitor: ReturnType<Backend['deadLetters']['monitor']> | undefined;
  private counting: Promise<QueueSummary[]> | undefined;
  private countedAt = 0;
  private lastDead = new Map<string, number>();
  private sweeper: NodeJS.Timeout | undefined;

  constructor(
    readonly backend: Backend,
    private readonly settings: ConsoleSettings,
  ) {}

  /** Counts only when asked, and once for all viewers that ask at about the same time. */
  summaries(): Promise<QueueSummary[]> {
    this.use();
    if (this.counting && Date.now() - this.countedAt < COUNTS_SHARED_MS) return this.counting;
    this.countedAt = Infinity;
    return (this.counting = Promise.all(this.backend.queues().map((queue) => this.summarise(queue))).finally(
      () => (this.countedAt = Date.now()),
    ));
  }

  queue(name: string | undefined): OpenQueue {
    this.use();
    const queue = this.backend.queues().find((watched) => watched.name === name);
    if (!queue) throw new Refusal(404, 'This console has no such queue', `${show(name)} is not one of its queues.`);
    let open = this.open.get(queue.name);
    if (!open) {
      const view = new QueueView(this.backend, queue, this.closing.signal, this.settings.scanBytes);
      this.open.set(queue.name, (open = { view, changes: new QueueChanges(view, this.settings.log) }));
    }
    open.view.usedAt = Date.now();
    return open;
  }

  /** Starts a scan if one is needed. To make room, it drops the least recently used scans of other queues. */
  scan(name: string | undefined, replaces: string | undefined): void {
    const { view } = this.queue(name);
    if (!view.needsScan(replaces)) return;
    const others = [...this.open.values()].map((open) => open.view).filter((other) => other !== view);
    if (others.filter(({ isScanning }) => isScanning).length >= MAX_SCANS_AT_ONCE) {
      throw new Refusal(409, 'The console is busy', 'It is reading other queues. Try again in a moment.');
    }
    let bytes = 0;
    for (const other of others.sort((a, b) => b.usedAt - a.usedAt)) {
      bytes += other.bytes;
      if (bytes > (this.settings.scanBytes ?? MAX_SCAN_BYTES) && !other.isHolding) this.open.delete(other.queue.name);
    }
    view.rescan();
  }

  async close(): Promise<void> {
    clearInterval(this.sweeper);
    this.closing.abort();
    await Promise.all([this.monitor?.close(), ...[...this.open.values()].map(({ changes }) => changes.close())]);
  }

  private use(): void {
    if (this.closing.signal.aborted) throw new Refusal(503, 'The console is shutting down', 'Try again later.');
    this.sweeper ??= setInterval(() => this.dropIdle(), IDLE_MS / 3).unref();
  }

  private dropIdle(): void {
    const idleSince = Date.now() - IDLE_MS;
    for (const [name, { view }] of this.open) if (view.usedAt < idleSince && !view.isHolding) this.open.delete(name);
    if (this.countedAt >= idleSince) return;
    void this.monitor?.close();
    this.monitor = undefined;
    this.lastDead.clear();
  }

  private async summarise({ name, from, waitsMs }: WatchedQueue): Promise<QueueSummary> {
    const target = { broker: this.backend.name, queue: name, deadQueue: from ?? deadName(name) };
    try {
      const status = await (this.monitor ??= this.backend.deadLetters.monitor()).status(name, { from, waitsMs });
      const view = this.open.get(name)?.view;
      // The broker does not count what a reader holds, so during a read the count from before it is used.
      const isBeingRead = view?.isHolding || status.busy;
      const before = (view?.isHolding && view.expected) || this.lastDead.get(name) || 0;
      const dead = Math.max(status.dead ?? 0, isBeingRead ? before : 0);
      this.lastDead.set(name, dead);
      const { ready, waiting, suspect, consumers } = status;
      return { ...target, counts: { ready, waiting, suspect: suspect ?? 0, dead, hasConsumer: consumers > 0 } };
    } catch (error) {
      return { ...target, problem: refusalFor(error).problem };
    }
  }
}
