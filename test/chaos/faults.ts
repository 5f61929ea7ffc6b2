import { setTimeout as sleep } from 'node:timers/promises';
import type { RabbitNode } from '../../scripts/services/rabbitmq.js';
import type { Role } from './chain.js';
import { diceFor, PUBLISH_TIMEOUT_MS, QUORUM_QUEUES } from './plan.js';
import { listQueues, progressOf } from './stage.js';
import { until } from './until.js';
import type { Route, Stage } from './stage.js';

/** A fault that has chosen its target. */
interface Blow {
  readonly target: string;
  /** It waits for these workers to be busy. Default: any. */
  readonly workers?: Stage['workers'];
  readonly holdMs: number;
  strike(): unknown;
  heal?(): unknown;
}

type Roll = (sides: number) => number;

interface Kind {
  /** One lane's faults come one after another, so that two nodes are never down. The lanes overlap. */
  readonly lane: 'clients' | 'cluster' | 'chain';
  /** How many of it there are in a deck. */
  readonly copies: number;
  aim(stage: Stage, roll: Roll): Blow | Promise<Blow>;
}

const SPACING_MS = 1_000;
const WAIT_FOR_LOAD_MS = 3_000;

const pick = <T>(items: readonly T[], roll: Roll): T => items[roll(items.length)] as T;

function signal(name: 'SIGKILL' | 'SIGTERM'): Kind['aim'] {
  return (stage, roll) => {
    const worker = pick(stage.workers.slice(1), roll);
    const { replica } = worker;
    const strike = (): Promise<void> => replica.stop(name);
    return { target: replica.name, workers: [worker], holdMs: 0, strike, heal: () => replica.start() };
  };
}

/** The survivor stays, as a replica of the old version does for a while. */
function rollingDeploy({ workers }: Stage): Blow {
  const strike = async (): Promise<void> => {
    for (const { replica } of workers.slice(1)) await replica.stop('SIGTERM').then(() => replica.start());
  };
  return { target: 'workers', holdMs: 0, strike };
}

function killInChain(role: Role): Kind['aim'] {
  return ({ chain }) => {
    const replica = chain?.replicas[role];
    return { target: role, holdMs: 0, strike: () => replica?.stop('SIGKILL'), heal: () => replica?.start() };
  };
}

function killDatabase({ chain }: Stage, roll: Roll): Blow {
  const postgres = chain?.postgres;
  return { target: 'chain', holdMs: roll(1_500), strike: () => postgres?.kill(), heal: () => postgres?.start() };
}

function cut(route: Route): Omit<Blow, 'target'> {
  return { holdMs: 0, strike: () => route.forEach((proxy) => proxy.cut()) };
}

/** Some freezes end before the heartbeats are missed, and some after. */
function freeze(route: Route, roll: Roll): Omit<Blow, 'target'> {
  return {
    holdMs: 2_500 + roll(5_000),
    strike: () => route.forEach((proxy) => proxy.freeze()),
    heal: () => route.forEach((proxy) => proxy.thaw()),
  };
}

/** It outlasts two publish time-outs, so that some publishes fail without ever being sent. */
function shutOut(route: Route): Omit<Blow, 'target'> {
  return {
    holdMs: 2 * PUBLISH_TIMEOUT_MS + 500,
    strike: () => route.forEach((proxy) => proxy.refuse()),
    heal: () => route.forEach((proxy) => proxy.accept()),
  };
}

function onWorker(harm: typeof freeze): Kind['aim'] {
  return (stage, roll) => {
    const worker = pick(stage.workers, roll);
    return { target: worker.replica.name, workers: [worker], ...harm(worker.route, roll) };
  };
}

function onProducer(harm: typeof freeze): Kind['aim'] {
  return (stage, roll) => ({ target: 'producer', ...harm(stage.producerRoute, roll) });
}

function alarm(stage: Stage, roll: Roll): Blow {
  const node = pick(stage.nodes, roll);
  const setWatermark = (share: string): Promise<string> => node.ctl('set_vm_memory_high_watermark', share);
  const holdMs = 2_500 + roll(2_000);
  return { target: node.name, holdMs, strike: () => setWatermark('0.000001'), heal: () => setWatermark('0.6') };
}

function killNode(role: 'leader' | 'follower'): Kind['aim'] {
  return async (stage, roll) => {
    const queue = pick(QUORUM_QUEUES, roll);
    let leader: RabbitNode | undefined;
    const findLeader = async (): Promise<boolean> => {
      const name = (await listQueues(stage, 'leader')).get(queue);
      return !!(leader = stage.nodes.find((node) => node.name === name));
    };
    if (!(await until(findLeader, 60_000))) throw new Error(`${queue} has had no leader for a minute`);
    const node = pick(
      stage.nodes.filter((candidate) => (candidate === leader) === (role === 'leader')),
      roll,
    );
    await node.saveQueues();
    return { target: `${node.name} of ${queue}`, holdMs: 0, strike: () => node.kill(), heal: () => node.start() };
  };
}

const KINDS: Record<string, Kind> = {
  SIGKILL: { lane: 'clients', copies: 3, aim: signal('SIGKILL') },
  SIGTERM: { lane: 'clients', copies: 1, aim: signal('SIGTERM') },
  'rolling deploy': { lane: 'clients', copies: 1, aim: rollingDeploy },
  'cut worker': { lane: 'clients', copies: 2, aim: onWorker(cut) },
  'freeze worker': { lane: 'clients', copies: 1, aim: onWorker(freeze) },
  'cut producer': { lane: 'clients', copies: 1, aim: onProducer(cut) },
  'freeze producer': { lane: 'clients', copies: 1, aim: onProducer(freeze) },
  'shut out producer': { lane: 'clients', copies: 1, aim: onProducer(shutOut) },
  'memory alarm': { lane: 'cluster', copies: 1, aim: alarm },
  'kill follower': { lane: 'cluster', copies: 1, aim: killNode('follower') },
  'kill leader': { lane: 'cluster', copies: 1, aim: killNode('leader') },
  'kill writer': { lane: 'chain', copies: 1, aim: killInChain('writer') },
  'kill biller': { lane: 'chain', copies: 1, aim: killInChain('biller') },
  'kill shipper': { lane: 'chain', copies: 1, aim: killInChain('shipper') },
  'kill PostgreSQL': { lane: 'chain', copies: 1, aim: killDatabase },
};

const DECK = Object.entries(KINDS).flatMap(([name, kind]) =>
  Array.from({ length: kind.copies }, () => ({ name, ...kind })),
);

/** This many faults hold every kind. */
export const DECK_SIZE = DECK.length;

/** Deals from one shuffled deck after another. */
function deal(seed: number, count: number): typeof DECK {
  const decks = Array.from({ length: Math.ceil(count / DECK_SIZE) }, (_, deck) =>
    DECK.map((kind, card) => ({ kind, rank: diceFor(seed, 'deck', deck, card)(2 ** 32) }))
      .sort((a, b) => a.rank - b.rank)
      .map(({ kind }) => kind),
  );
  return decks.flat().slice(0, count);
}

export interface Storm {
  readonly seed: number;
  readonly faults: number;
  readonly messages: number;
}

/** Each fault comes with its share of the messages: half just before it strikes, and half while it lasts. */
export async function runFaults(stage: Stage, storm: Storm, log: (line: string) => void): Promise<string[]> {
  const { seed, faults, messages } = storm;
  const dealt = deal(seed, faults);
  const releasedBy = (halves: number): number => Math.round((messages * halves) / (2 * faults));
  const release = (half: number): void => stage.producer.release(releasedBy(half + 1) - releasedBy(half));

  let reached = 0;
  let lanesAtWork = 3;
  const runLane = async (lane: Kind['lane']): Promise<void> => {
    for (const [index, kind] of dealt.entries()) {
      if (kind.lane !== lane) continue;
      // The chain's faults are quick, and would otherwise all be over long before the others.
      if (lane === 'chain') await until(() => reached >= index || lanesAtWork === 1, Infinity);
      else if (lane === 'clients') reached = index;
      const roll = diceFor(seed, 'fault', index);
      const blow = await kind.aim(stage, roll);
      const { workers = stage.workers } = blow;
      const before = progressOf(workers);
      release(2 * index);
      await until(() => progressOf(workers) > before, WAIT_FOR_LOAD_MS);
      await sleep(roll(100));
      log(`fault ${index + 1}/${faults}: ${kind.name}, ${blow.target}`);
      await blow.strike();
      release(2 * index + 1);
      await sleep(blow.holdMs);
      await blow.heal?.();
      await sleep(roll(SPACING_MS));
    }
    lanesAtWork--;
  };
  await Promise.all([runLane('clients'), runLane('cluster'), runLane('chain')]);
  return dealt.map(({ name }) => name);
}
