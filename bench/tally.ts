import { setTimeout as sleep } from 'node:timers/promises';
import { quantile } from 'simple-statistics';
import { isTransformed } from './order.js';
import type { OrderDto } from './order.js';
import type { Outcome, Task, Work } from './task.js';

export type Timing = Pick<Outcome, 'seconds' | 'cpuMicros' | 'extra'>;

export const STALL_MS = 30_000;
/** The library's clock has whole milliseconds. */
const CLOCK_SLACK_MS = 2;
const [UNSEEN, FAILED, HANDLED] = [0, 1, 2];

/** Starts a clock, and gives the function that reads it. */
export function startClock(): () => Timing {
  const cpu = process.cpuUsage();
  const start = performance.now();
  return () => {
    const { user, system } = process.cpuUsage(cpu);
    return { seconds: (performance.now() - start) / 1_000, cpuMicros: user + system };
  };
}

/** What all the messages would have taken, at the pace of the share that was timed. */
export function extrapolate({ seconds, cpuMicros }: Timing, share: number): Timing {
  return { seconds: seconds / share, cpuMicros: cpuMicros / share };
}

/** Milliseconds on a clock that all processes of the machine share. */
export const machineNow = (): number => Number(process.hrtime.bigint()) / 1e6;

/** The handler's body and the clock of every consumer: from the lead-in's end to the turn after the last has ended. */
export class Tally {
  readonly finished: Promise<Timing>;

  private readonly states: Uint8Array;
  private readonly latencies: number[] = [];
  private handled = 0;
  private untimed = 0;
  private problem: string | undefined;
  private readClock: (() => Timing) | undefined;
  private finish!: (timing: Timing) => void;

  constructor(private readonly task: Task) {
    this.states = new Uint8Array(task.count);
    let watchdog: NodeJS.Timeout;
    this.finished = new Promise<Timing>((resolve, reject) => {
      this.finish = resolve;
      let seen = -1;
      watchdog = setInterval(() => {
        if (seen === this.handled) reject(new Error(this.problem ?? `stalled at ${seen} of ${task.count} messages`));
        seen = this.handled;
      }, STALL_MS / 2);
    }).finally(() => clearInterval(watchdog));
  }

  readonly work: Work = (order) => {
    const { validates, flaky, handlerMs, timesLatency, leadIn = 0 } = this.task;
    if (timesLatency) this.time(order);
    if (this.handled >= leadIn) this.start();
    if (validates === 'dto' && !isTransformed(order))
      this.problem ??= `order ${order.number} is no instance of its DTO`;
    if (flaky && order.number % 10 === 0 && this.states[order.number] === UNSEEN) {
      this.states[order.number] = FAILED;
      throw new Error('failed as planned');
    }
    return handlerMs ? sleep(handlerMs).then(() => this.count(order)) : this.count(order);
  };

  /** Starts the clock, unless it runs. */
  start(): void {
    if (this.readClock) return;
    this.readClock = startClock();
    this.untimed = this.handled;
  }

  /** Call it after the library has closed, so that a late duplicate counts. */
  verify(): void {
    if (this.problem) throw new Error(this.problem);
  }

  private time({ number, note }: OrderDto): void {
    const latency = machineNow() - Number(note);
    if (latency < -CLOCK_SLACK_MS) this.problem ??= `order ${number} came ${-latency} ms early`;
    this.latencies.push(latency);
  }

  private count({ number }: OrderDto): void {
    const state = this.states[number];
    if (state === undefined) return void (this.problem ??= 'an invalid or unknown order reached the handler');
    if (state === HANDLED) return void (this.problem ??= `order ${number} was handled twice`);
    this.states[number] = HANDLED;
    if (++this.handled === this.task.count) setImmediate(() => this.end());
  }

  private end(): void {
    const timing = extrapolate((this.readClock as () => Timing)(), 1 - this.untimed / this.task.count);
    const { latencies } = this;
    const extra = latencies.length ? { p50: quantile(latencies, 0.5), p99: quantile(latencies, 0.99) } : undefined;
    this.finish({ ...timing, extra });
  }
}
