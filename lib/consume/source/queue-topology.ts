import { Declarer } from '../../broker/declarer.js';
import type { Link } from '../../broker/link.js';
import { SetupError } from '../../common/errors.js';
import { show } from '../../common/schema.js';
import type { QueueSettings } from '../../options/handler-options.js';
import { WAIT_LADDER_MS } from '../../policy/waits.js';
import type { Reporter } from '../../telemetry/reporter.js';
import { layoutOf, queuesOf, waitQueue } from '../../topology/layout.js';
import type { QueueLayout } from '../../topology/layout.js';
import { SINGLE_ACTIVE_CONSUMER } from '../../wire/format.js';
import { ADOPTED_QUEUE, ADOPTED_QUORUM_QUEUE, BROADCAST_QUEUE, OWN_QUEUE } from './queue-kind.js';
import type { QueueKind } from './queue-kind.js';

/** Declares what one queue needs in the broker, and declares it again after a loss. */
export class QueueTopology {
  readonly layout: QueueLayout;
  kind: QueueKind = ADOPTED_QUEUE;
  /** The wait queues that a delay of any length can be made up of. */
  ladder: readonly number[] = WAIT_LADDER_MS;
  /** Where messages wait for room in a main queue that has a length limit. */
  dueQueue: string | undefined;

  private readonly declarer: Declarer;
  private readonly declaredOnUse = new Map<string, Promise<unknown>>();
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

  /** Declares it all, or with `declare: false` checks it. Calls that overlap share one pass. */
  ensure(): Promise<void> {
    this.declaredOnUse.clear();
    this.declaring ??= (this.mayDeclare ? this.declare() : this.check()).finally(() => (this.declaring = undefined));
    return this.declaring;
  }

  /** Resolves to the name of the wait queue. */
  async ensureWait(ms: number): Promise<string> {
    const queue = waitQueue(this.settings.name, ms, this.dueQueue);
    if (!this.mayDeclare) return queue.name;
    const declared = this.declaredOnUse.get(queue.name) ?? this.declarer.queue(queue);
    this.declaredOnUse.set(queue.name, declared);
    await declared;
    return queue.name;
  }

  async ensureTrials(): Promise<void> {
    if (this.mayDeclare) await this.declarer.queue(this.layout.trials);
  }

  /** The broker gives no sign that a dead letter has nowhere to go, so this looks first. */
  ensureDead(): Promise<void> {
    return (this.checkingDead ??= this.checkDead().finally(() => (this.checkingDead = undefined)));
  }

  /** The messages that are ready in a queue. Undefined where there is no such queue. */
  async count(queue: string): Promise<number | undefined> {
    return (await this.declarer.counts(queue))?.messageCount;
  }

  /** Only for a broadcast queue, which belongs to this process. */
  async deleteMain(): Promise<void> {
    await this.declaring?.catch(() => undefined);
    const channel = await this.link.connection?.openChannel();
    await channel?.deleteQueue(this.layout.main.name);
    await channel?.close();
  }

  private async checkDead(): Promise<void> {
    const { dead, deadExchange } = this.layout;
    const exists = (await this.declarer.counts(dead.name)) && (await this.declarer.hasExchange(deadExchange));
    if (!exists) await this.ensure();
  }

  private async check(): Promise<void> {
    const { declarer, layout, settings } = this;
    await declarer.require(layout.exchanges, queuesOf(layout));
    this.kind = settings.queueType === 'quorum' ? ADOPTED_QUORUM_QUEUE : ADOPTED_QUEUE;
    const exists = async (name: string): Promise<boolean> => (await this.count(name)) !== undefined;
    this.dueQueue = layout.due && (await exists(layout.due.name)) ? layout.due.name : undefined;
    const ladder = [...layout.waitsMs];
    for (const ms of layout.spareWaitsMs) if (await exists(waitQueue(settings.name, ms).name)) ladder.push(ms);
    this.ladder = ladder.sort((a, b) => a - b);
  }

  private async declare(): Promise<void> {
    const { declarer, layout, settings } = this;
    const isForMain = ({ destination }: { destination: string }): boolean => destination === layout.main.name;
    const exchanges = layout.exchanges.filter(({ name }) => !settings.broadcast || name !== layout.deadExchange);
    for (const exchange of exchanges) await declarer.exchange(exchange, layout.bindings);
    // The way out for dead letters comes first: the main queue may have consumers already.
    if (!settings.broadcast) {
      for (const queue of [layout.dead, layout.suspect, ...(layout.due ? [layout.due] : [])]) {
        this.noteAdoption(queue.name, await declarer.queue(queue));
      }
      for (const binding of layout.bindings.filter((binding) => !isForMain(binding))) await declarer.bind(binding);
    }

    const differing = await declarer.queue(layout.main);
    if (differing === SINGLE_ACTIVE_CONSUMER && settings.ordered) {
      throw new SetupError(
        `The queue ${show(layout.main.name)} exists without ${SINGLE_ACTIVE_CONSUMER}, which orderBy needs to keep ` +
          'the order across replicas; use a new queue name, or drain the queue and delete it',
      );
    }
    const isOwn = differing === undefined && settings.queueType === 'quorum';
    this.kind = settings.broadcast ? BROADCAST_QUEUE : isOwn ? OWN_QUEUE : ADOPTED_QUEUE;
    this.dueQueue = layout.due?.name;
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
