import type { VNode } from 'preact';
import type { Session } from '../../lib/console/protocol.js';
import { read } from '../api.js';
import { count, number } from '../format.js';
import { useRemote, useTitle } from '../hooks.js';
import type { Remote } from '../hooks.js';
import { conditionOf, keyOf, troubleFirst } from '../overview.js';
import type { LiveQueue } from '../overview.js';
import { LiveChart } from '../parts/charts.js';
import { Empty, Failure, Loading, Notice } from '../parts/states.js';
import { Tiles } from '../parts/values.js';
import { hrefOf } from '../route.js';
import { BACKLOG_POLL_MS } from './outbox.js';

const COLUMNS = [
  { series: 'ready', label: 'Ready', hint: 'for a consumer to take' },
  { series: 'waiting', label: 'Waiting', hint: 'for their next attempt' },
  { series: 'suspect', label: 'Suspect', hint: 'held when a process died' },
  { series: 'dead', label: 'Dead', hint: 'failed, and kept for you' },
] as const;

const deadKeyOf = (queue: LiveQueue): string => keyOf({ ...queue, queue: queue.deadQueue });

export function CountTiles({ queues }: { queues: readonly LiveQueue[] }): VNode {
  const known = queues.filter(({ counts }) => counts);
  const byDeadQueue = [...new Map(known.map((queue) => [deadKeyOf(queue), queue])).values()];
  const tiles = COLUMNS.map((column) => {
    const counted = column.series === 'dead' ? byDeadQueue : known;
    const sum = counted.reduce((total, { counts }) => total + (counts?.[column.series] ?? 0), 0);
    return { ...column, value: known.length ? sum : undefined };
  });
  return <Tiles tiles={tiles} />;
}

export function QueuesView({ session, queues }: { session: Session; queues: Remote<LiveQueue[]> }): VNode {
  useTitle('Queues');
  const sorted = queues.data?.toSorted(troubleFirst);
  const troubled = sorted?.filter((queue) => conditionOf(queue).tone === 'bad').length;
  const [first, ...rest] = sorted ?? [];
  // One broker that is away is said once, not for each queue.
  const shared = rest.every(({ problem }) => problem?.detail === first?.problem?.detail) ? first?.problem : undefined;
  return (
    <>
      <div class="heading">
        <h1>Queues</h1>
        {!!sorted?.length && !queues.problem && (
          <p class="muted">
            {troubled
              ? `${number(troubled)} of ${count(sorted.length, 'queue')} ${troubled === 1 ? 'needs' : 'need'} attention`
              : 'No queue needs attention'}
          </p>
        )}
      </div>
      <Failure problem={queues.problem ?? shared} />
      {session.brokers.map(({ name, hasOutbox }) => hasOutbox && <ParkedNotice key={name} broker={name} />)}
      <CountTiles queues={sorted ?? []} />
      <section class={`card ${queues.problem ? 'stale' : ''}`} aria-label="Queues" hidden={!sorted && !!queues.problem}>
        {!sorted ? (
          <Loading label="Counting messages" />
        ) : sorted.length === 0 ? (
          <Empty icon="search" title="No queues">
            A queue appears here once the app has a handler for it.
          </Empty>
        ) : (
          <table class="queues">
            <thead>
              <tr>
                <th>Queue</th>
                <th>State</th>
                {COLUMNS.map(({ label }) => (
                  <th key={label} class="number">
                    {label}
                  </th>
                ))}
                <th class="trend">Live</th>
              </tr>
            </thead>
            <tbody>
              {sorted.map((queue) => (
                <QueueRow
                  key={keyOf(queue)}
                  queue={queue}
                  explains={!shared}
                  isSharing={sorted.some((other) => other !== queue && deadKeyOf(other) === deadKeyOf(queue))}
                />
              ))}
            </tbody>
          </table>
        )}
      </section>
    </>
  );
}

interface RowProps {
  queue: LiveQueue;
  explains: boolean;
  isSharing: boolean;
}

function QueueRow({ queue: live, explains, isSharing }: RowProps): VNode {
  const { broker, queue, counts, problem, history } = live;
  const { label, tone } = conditionOf(live);
  return (
    <tr class="linked">
      <th scope="row">
        <a href={hrefOf({ view: 'queue', broker, queue })}>{queue}</a>
        {broker !== undefined && <span class="tag">{broker}</span>}
        {isSharing && <span class="tag">shares {live.deadQueue}</span>}
      </th>
      <td class="state">
        <span class={`pill ${tone}`}>{label}</span>
      </td>
      {counts ? (
        <>
          {COLUMNS.map(({ series, label }) => (
            <td key={series} data-label={label} class={`number ${series} ${counts[series] ? 'lit' : 'zero'}`}>
              {number(counts[series])}
            </td>
          ))}
          <td class="trend">
            <LiveChart history={history} />
          </td>
        </>
      ) : (
        <td colSpan={5} class="why">
          {problem?.title}. {explains && problem?.detail}
        </td>
      )}
    </tr>
  );
}

function ParkedNotice({ broker }: { broker: string | undefined }): VNode | null {
  const { data } = useRemote(
    'backlog',
    () => read('backlog', { broker }),
    () => BACKLOG_POLL_MS,
  );
  if (!data?.parked) return null;
  return (
    <Notice tone="warn" title={`The outbox has ${count(data.parked, 'parked message')}`}>
      <a class="button" href={hrefOf({ view: 'outbox', broker })}>
        See why
      </a>
    </Notice>
  );
}
