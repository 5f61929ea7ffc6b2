import { Declarer } from '../broker/declarer.js';
import type { Link } from '../broker/link.js';
import { exchangeOf } from '../common/exchange.js';
import type { ExchangeOptions } from '../common/exchange.js';
import { reasonOf } from '../common/reason.js';
import { sleep } from '../common/timing.js';
import type { ModuleSettings } from '../options/module-options.js';
import type { Reporter } from '../telemetry/reporter.js';
import type { Topology } from '../topology/definitions.js';
import type { Publication } from './compose.js';
import { Prerequisite } from './prerequisite.js';

/** Queues that publishing needs, and that declare themselves. */
export interface OwnQueues {
  readonly topology: Topology;
  declare(): Promise<void>;
}

const SETUP_RETRY_MS = 5_000;
const MAX_REMEMBERED_EXCHANGES = 10_000;

/**
 * Declares what publishing needs: the module's exchanges and its delay queue at start-up, and an exchange before the
 * first message to it on each connection, since a broker can come back empty.
 */
export class PublishTopology {
  /** With `waitForBroker: false`, why the broker refuses the module's topology. */
  setupError: unknown;

  private readonly declarer: Declarer;
  /** The module's own exchanges, by name. */
  private readonly listed = new Map<string, ExchangeOptions>();
  private readonly declared: Prerequisite;
  /** What every message of a user waits for: `declared`, and whatever `holdUntil` was given. */
  private readonly ready: Prerequisite;
  private readonly byExchange = new Map<string, Prerequisite>();
  private hold: Promise<unknown> | undefined;

  constructor(
    private readonly link: Link,
    private readonly settings: Pick<ModuleSettings, 'declare' | 'exchanges'>,
    private readonly reporter: Reporter,
    private readonly delays: OwnQueues | undefined,
  ) {
    this.declarer = new Declarer(link);
    for (const { mandatory: _mandatory, ...exchange } of (settings.exchanges ?? []).map(exchangeOf)) {
      this.listed.set(exchange.name, { ...this.listed.get(exchange.name), ...exchange });
    }
    this.declared = new Prerequisite(link, () => this.declareOrCheck());
    this.ready = new Prerequisite(link, () => this.declared.meet().then(() => this.hold));
    link.on('disconnect', () => this.byExchange.forEach((prerequisite) => prerequisite.reset()));
  }

  /** What start-up declares. */
  get wanted(): Topology {
    const { exchanges = [], queues = [], bindings = [] } = this.delays?.topology ?? {};
    return { exchanges: [...this.listed.values(), ...exchanges], queues, bindings };
  }

  get isDeclared(): boolean {
    return this.declared.isMet;
  }

  /** Rejects with a `SetupError` if the broker refuses. */
  declare(): Promise<void> {
    return this.declared.meet();
  }

  /** Users' messages wait in the buffer until `work` has ended either way. Call it before the producer starts. */
  holdUntil(work: Promise<unknown>): void {
    this.hold = work.catch(() => undefined);
  }

  /** Keeps trying until users' messages may go. Resolves to false if the link closes first. */
  async whenReady(): Promise<boolean> {
    while (!this.link.isClosed) {
      try {
        await this.ready.meet();
        return true;
      } catch (error) {
        if (this.link.isClosed) break;
        this.setupError = error;
        this.reporter.say('error', `Cannot publish yet: ${reasonOf(error)}`);
        await sleep(SETUP_RETRY_MS, this.link.signal);
      }
    }
    return false;
  }

  prerequisiteOf({ message, exchange: ofContract }: Publication): Prerequisite | undefined {
    const exchange = this.listed.get(message.exchange) ?? ofContract;
    if (!exchange?.name || !this.settings.declare) return this.ready.isMet ? undefined : this.ready;
    let prerequisite = this.byExchange.get(exchange.name);
    if (!prerequisite) {
      if (this.byExchange.size >= MAX_REMEMBERED_EXCHANGES) this.byExchange.clear();
      prerequisite = new Prerequisite(this.link, () => this.ready.meet().then(() => this.declarer.exchange(exchange)));
      this.byExchange.set(exchange.name, prerequisite);
    }
    return prerequisite;
  }

  private async declareOrCheck(): Promise<void> {
    const exchanges = [...this.listed.values()];
    if (!this.settings.declare) await this.declarer.require(exchanges);
    else for (const exchange of exchanges) await this.declarer.exchange(exchange);
    await this.delays?.declare();
    this.setupError = undefined;
  }
}
