import { Declarer } from '../broker/declarer.js';
import type { Link } from '../broker/link.js';
import { WAIT_LADDER_MS } from '../policy/waits.js';
import { SetupError } from '../common/errors.js';
import type { QueueSettings } from '../options/handler-options.js';
import { show } from '../common/schema.js';
import type { Counting } from '../policy/suspicion.js';
import type { Reporter } from '../telemetry/reporter.js';
import { SINGLE_ACTIVE_CONSUMER } from '../wire/format.js';
import { layoutOf, queuesOf, waitQueue } from '../topology/layout.js';
import type { QueueLayout } from '../topology/layout.js';

/** Keeps what one queue needs in the broker in being. */
export class QueueTopology {
  readonly layout: QueueLayout;
  /** The main queue is known to have this library's arguments, so that nack and reject are safe on it. */
  isOwn = false;

  private readonly declarer: Declarer;
  private readonly waits = new Map<number, Promise<unknown>>();
  private declaring: Promise<void> | undefined;
  private checkingDead: Promise<void> | undefined;

  constructor(
    private readonly settings: QueueSettings,
    readonly link: Link,
    private readonly mayDeclare: boolean,
    private readonly reporter: Reporter,
  ) {
    this.layout = layoutOf(settings);
    this.declarer = new Declarer(link);
  }

  /** The waits that `retryAfterMs` can round up to. */
  get ladder(): readonly number[] {
    return this.mayDeclare ? WAIT_LADDER_MS : this.layout.waitsMs;
  }

  /** With `declare: false` the queue's arguments are unknown, but its type is the user's word. */
  get counting(): Counting {
    if (this.isOwn) return 'exact';
    return !this.mayDeclare && this.settings.queueType === 'quorum' ? 'likely' : 'none';
  }

  /** Declares it all, or with `declare: false` checks it. Calls that overlap share one pass. */
  ensure(): Promise<void> {
    return (this.declaring ??= this.declareOrCheck().finally(() => (this.declaring = undefined)));
  }

  async ensureWait(ms: number): Promise<void> {
    if (!this.mayDeclare) return;
    const declared = this.waits.get(ms) ?? this.declarer.queue(waitQueue(this.settings.name, ms));
    this.waits.set(ms, declared);
    await declared;
  }

  /** The broker gives no sign that a dead letter has nowhere to go, so this looks first. */
  ensureDead(): Promise<void> {
    return (this.checkingDead ??= this.checkDead().finally(() => (this.checkingDead = undefined)));
  }

  async hasSuspects(): Promise<boolean> {
    return !!(await this.declarer.counts(this.layout.suspect.name))?.messageCount;
  }

  private async checkDead(): Promise<void> {
    const { dead, deadExchange } = this.layout;
    if (!(await this.declarer.counts(dead.name)) || !(await this.declarer.hasExchange(deadExchange)))
      await this.ensure();
  }

  private async declareOrCheck(): Promise<void> {
    const { declarer, layout } = this;
    this.waits.clear();
    if (!this.mayDeclare) return declarer.require(layout.exchanges, queuesOf(layout));

    for (const exchange of layout.exchanges) await declarer.exchange(exchange, layout.bindings);
    // The way out for dead letters comes first: the main queue may have consumers already.
    for (const queue of [layout.dead, layout.suspect]) this.noteAdoption(queue.name, await declarer.queue(queue));
    const isForMain = ({ destination }: { destination: string }): boolean => destination === layout.main.name;
    for (const binding of layout.bindings.filter((binding) => !isForMain(binding))) await declarer.bind(binding);

    const differing = await declarer.queue(layout.main);
    if (differing === SINGLE_ACTIVE_CONSUMER && this.settings.ordered) {
      throw new SetupError(
        `The queue ${show(layout.main.name)} exists without ${SINGLE_ACTIVE_CONSUMER}, which orderBy needs to keep ` +
          'the order across replicas; use a new queue name, or drain the queue and delete it',
      );
    }
    this.isOwn = differing === undefined && this.settings.queueType === 'quorum';
    this.noteAdoption(layout.main.name, differing);
    for (const binding of layout.bindings.filter(isForMain)) await declarer.bind(binding);
  }

  private noteAdoption(queue: string, differing: string | undefined): void {
    if (differing === undefined) return;
    const needsOrder = this.settings.ordered && queue === this.settings.name;
    this.reporter.once(
      'warn',
      `The queue ${show(queue)} exists with other arguments (first: ${differing}) and is used as it is. ` +
        'Its own TTL, length limit and delivery limit still apply, and what they drop goes only where it sends it.' +
        (needsOrder ? ` Order across replicas holds only if it has ${SINGLE_ACTIVE_CONSUMER}.` : ''),
    );
  }
}
