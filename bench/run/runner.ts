import { setTimeout as sleep } from 'node:timers/promises';
import type { Entry, Row } from '../rows/row.js';
import type { Figures, Outcome, Role, Task } from '../task.js';
import { deadQueueOf } from './broker.js';
import type { Broker } from './broker.js';
import { ContenderProcess } from './contender-process.js';
import type { Database } from './database.js';
import { untilIdle } from './machine.js';

/** Between the last handler and the close: closing a connection can overtake the acks that are queued on it. */
const ACK_GRACE_MS = 100;
const IDLE_PATIENCE_MS = 3_000;
/** A short run stands for a long one, so its start is not timed. A small backlog can arrive all at once. */
const [LEAD_IN_SHARE, LEAST_FOR_LEAD_IN] = [0.2, 1_000];

const ROLES: Record<Row['kind'], Role[]> = {
  consume: ['consume'],
  latency: ['consume'],
  publish: ['publish'],
  rpc: ['serve', 'call'],
  loop: ['loop'],
  relay: ['relay'],
  'dead-letters': ['dead-letters'],
};
/** These leave their messages in the queue. */
const FILLING: readonly Row['kind'][] = ['publish', 'relay', 'dead-letters'];

export interface Services {
  readonly broker: Broker;
  readonly database: Database;
}

export interface Measurement {
  readonly seconds: number;
  readonly figures: Figures;
}

export interface Trial {
  readonly count: number;
  readonly prefetch: number | undefined;
  /** The start of a path for CPU profiles. */
  readonly profile?: string;
}

/** One entry of one row, with its processes. */
export class Runner {
  private readonly processes: ContenderProcess[] = [];
  /** Fills the outbox, so that the relay's process has only its own memory to show. */
  private readonly enqueuer: ContenderProcess | undefined;

  constructor(
    private readonly services: Services,
    private readonly row: Row,
    readonly entry: Entry,
    private readonly queues: readonly string[],
    private readonly scale: number,
  ) {
    this.enqueuer = row.kind === 'relay' ? new ContenderProcess(entry, 'enqueue') : undefined;
  }

  /** Rejects unless every message was dealt with, as both the process and the servers see it. */
  async measure(trial: Trial): Promise<Measurement> {
    try {
      const task = this.taskFor(trial);
      await this.prepare(task);
      await this.startProcesses();
      await untilIdle(IDLE_PATIENCE_MS * this.scale);
      const outcomes = await this.run(task, trial.profile);
      await this.verify(task);
      return this.measurementOf(task, outcomes);
    } catch (cause) {
      throw new Error(`${this.entry.id} failed: ${(cause as Error).message}`, { cause });
    }
  }

  async end(): Promise<void> {
    await Promise.all([...this.processes, this.enqueuer].map((process) => process?.end()));
  }

  private taskFor({ count, prefetch }: Trial): Task {
    const { services, row, entry, queues } = this;
    const { kind, inFlight, gapMs } = row;
    const isSustained = kind === 'consume' && !row.count && count >= LEAST_FOR_LEAD_IN;
    return {
      ...entry,
      role: 'consume',
      url: services.broker.url,
      databaseUrl: services.database.url,
      queues,
      count,
      leadIn: isSustained ? Math.floor(count * LEAD_IN_SHARE) : 0,
      prefetch,
      inFlight,
      gapMs,
      timesLatency: kind === 'latency' || kind === 'loop',
      delayedRows: Math.ceil((entry.delayedRows ?? 0) * this.scale),
    };
  }

  private async prepare(task: Task): Promise<void> {
    const { services, row, enqueuer } = this;
    if (task.orm || enqueuer) await services.database.reset();
    if (row.kind === 'consume') await services.broker.fill(task, row.bodyBytes);
    if (row.kind === 'dead-letters') await services.broker.fillDead(task);
    if (!enqueuer) return;
    await enqueuer.ready;
    await enqueuer.ask({ type: 'start', task: { ...task, role: 'enqueue' } });
    await enqueuer.ask({ type: 'finish' });
    await enqueuer.ask({ type: 'stop' });
    await services.database.analyze();
  }

  /** Not before the first backlog is in place: Node shrinks the heap of a process that waits, which then runs slower. */
  private async startProcesses(): Promise<void> {
    const { processes, row, entry } = this;
    if (!processes.length) processes.push(...ROLES[row.kind].map((role) => new ContenderProcess(entry, role)));
    await Promise.all(processes.map(({ ready }) => ready));
  }

  private async run(task: Task, profile: string | undefined): Promise<Outcome[]> {
    const { processes, row } = this;
    for (const process of processes) {
      const { role } = process;
      await process.ask({
        type: 'start',
        task: { ...task, role, profile: profile && `${profile}.${role}.cpuprofile` },
      });
    }
    if (row.kind === 'latency') await this.services.broker.trickle(task);
    const outcomes = await Promise.all(processes.map((process) => process.ask<Outcome>({ type: 'finish' })));
    if (!FILLING.includes(row.kind)) {
      await sleep(ACK_GRACE_MS);
      await untilIdle(IDLE_PATIENCE_MS);
    }
    await Promise.all(processes.map((process) => process.ask({ type: 'stop' })));
    return outcomes;
  }

  /** With the consumer gone, whatever it had not acked is back in the queue. */
  private async verify({ queues, count, validates, orm }: Task): Promise<void> {
    const { broker, database } = this.services;
    for (const queue of queues) {
      await broker.expect(queue, FILLING.includes(this.row.kind) ? count : 0);
      await broker.expect(deadQueueOf(queue), validates ? 1 : 0);
    }
    if (orm && !this.enqueuer) await database.expectEffects(count);
  }

  /** In a call, the client's clock and the CPU of both ends. */
  private measurementOf({ count, flaky }: Task, outcomes: Outcome[]): Measurement {
    const { seconds, peakResidentBytes, extra } = outcomes.at(-1) as Outcome;
    const cpu = outcomes.reduce((sum, { cpuMicros }) => sum + cpuMicros, 0) / count;
    const good = flaky ? count - Math.ceil(count / 10) : count;
    return { seconds, figures: { rate: good / seconds, cpu, memory: peakResidentBytes / 2 ** 20, ...extra } };
  }
}
