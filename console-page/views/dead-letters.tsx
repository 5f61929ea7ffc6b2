import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Age, Filter, Listing, ScanState, Selection, Session, Target } from '../../lib/console/protocol.js';
import { command, exportLetters, read, save } from '../api.js';
import { ago, count, number } from '../format.js';
import { useRemote, useTask, useTitle } from '../hooks.js';
import { POLL_MS } from '../overview.js';
import type { LiveQueue } from '../overview.js';
import { Icon } from '../parts/icon.js';
import { Empty, Failure, Loading, Notice } from '../parts/states.js';
import { go, hrefOf } from '../route.js';
import type { Route } from '../route.js';
import { Causes } from './causes.js';
import { ConfirmChange } from './confirm-change.js';
import type { Change } from './confirm-change.js';
import { Filters } from './filters.js';
import { isRunning, JobNotice } from './job.js';
import { LetterDrawer } from './letter.js';
import { Letters } from './letters.js';
import { CountTiles } from './queues.js';

const FIRST_POLL_MS = 100;
const BUSY_POLL_MS = 400;

interface Props {
  session: Session;
  route: Route;
  live: LiveQueue | undefined;
}

/** The dead letters of one queue. Opening it and "Read again" ask for a scan; the polling only follows that scan. */
export function DeadLettersView({ session, route, live }: Props): VNode {
  const { broker, queue = '', cause, search, routingKey } = route;
  const target: Target = { broker, queue };
  const filter: Filter = { cause, search, routingKey, age: route.age as Age | undefined };
  const input = { filter, page: Number(route.page) || 1, newestFirst: route.order === 'newest' };
  useTitle(queue);

  const opening = useRemote('scan', () => command('scan', target, {}));
  const listing = useRemote(
    opening.isStale ? undefined : JSON.stringify(input),
    () => read('letters', target, input),
    nextPollMs,
  );
  const task = useTask();
  const [change, setChange] = useState<Change>();
  const { data } = listing;
  const scan = data?.scan;
  const canAct = !!data && scan?.state === 'done' && !isBusy(data) && !listing.problem;

  const rescan = (): void => task.run(() => command('scan', target, { replaces: scan?.id }).then(listing.reload));
  const searchAll = (): void => task.run(() => command('search', target, { filter }).then(listing.reload));
  const retry = (): void => {
    opening.reload();
    listing.reload();
  };
  const download = (selection: Selection): void =>
    task.run(async () => {
      setTimeout(listing.reload, BUSY_POLL_MS);
      const file = await exportLetters(target, selection).finally(listing.reload);
      if (file) save(file, `${queue}.dead.jsonl`);
    });
  const closeLetter = (): void => go({ ...route, message: undefined });
  const afterChange = (): void => {
    if (route.message) closeLetter();
    listing.reload();
  };

  return (
    <>
      <div class="heading">
        <a class="button quiet square" href={hrefOf({ view: '' })} aria-label="All queues">
          <Icon name="left" />
        </a>
        <h1>{queue}</h1>
        {broker !== undefined && <span class="tag">{broker}</span>}
        {scan && scan.state !== 'failed' && (
          <div class="scan">
            <ScanAge scan={scan} />
            <button onClick={rescan} disabled={!canAct}>
              <Icon name="refresh" /> Read again
            </button>
          </div>
        )}
      </div>
      <CountTiles queues={live ? [live] : []} />
      <Failure problem={opening.problem ?? listing.problem} retry={retry} />
      <Failure problem={scan?.problem} retry={rescan} />
      {data?.job ? <JobNotice key={data.job.id} job={data.job} target={target} onCancel={listing.reload} /> : null}
      <Failure problem={task.problem} />
      {canAct && <ScanNotices scan={scan} dead={live?.counts?.dead} />}

      {!data || (scan?.state === 'reading' && !scan.listed) ? (
        !opening.problem &&
        !listing.problem && (
          <div class="card">
            <Loading label="Reading the dead letters" />
          </div>
        )
      ) : data.scan.listed ? (
        <>
          <Filters route={route} isBusy={listing.isStale && !listing.problem} />
          {data.unsearched > 0 && (
            <Notice
              tone="warn"
              title={`The search left out ${count(data.unsearched, 'payload')} that the console had no room for`}
            >
              <button disabled={!canAct} aria-busy={task.isBusy} onClick={searchAll}>
                Search the queue
              </button>
            </Notice>
          )}
          <div class={`stack ${listing.isStale ? 'stale' : ''}`}>
            {data.causes.length > 0 && <Causes listing={data} route={route} />}
            <Letters
              listing={data}
              route={route}
              filter={filter}
              canAct={canAct && !listing.isStale}
              isReadOnly={session.isReadOnly}
              onChange={setChange}
              onExport={download}
            />
          </div>
        </>
      ) : (
        scan?.state === 'done' && (
          <div class="card">
            <Empty icon="check" title="No dead letters">
              A message that fails for good is kept here, with the reason.
            </Empty>
          </div>
        )
      )}

      {route.message && scan && scan.state !== 'failed' && (
        <LetterDrawer
          key={route.message}
          target={target}
          fingerprint={route.message}
          scan={scan}
          canAct={canAct}
          isReadOnly={session.isReadOnly}
          onChange={setChange}
          onExport={download}
          onClose={closeLetter}
        />
      )}
      {change && (
        <ConfirmChange change={change} target={target} onStart={afterChange} onClose={() => setChange(undefined)} />
      )}
    </>
  );
}

function isBusy({ scan, job }: Listing): boolean {
  return scan.state === 'reading' || (!!job && isRunning(job));
}

function nextPollMs(listing: Listing | undefined): number {
  if (!listing || !isBusy(listing)) return POLL_MS;
  return listing.scan.listed ? BUSY_POLL_MS : FIRST_POLL_MS;
}

function ScanAge({ scan }: { scan: ScanState }): VNode {
  if (scan.state === 'done') return <span class="muted">Read {ago(scan.ageMs)}</span>;
  return (
    <>
      <progress value={scan.seen} max={Math.max(1, scan.total)} aria-label="Reading" />
      <span class="muted">{scan.total ? `Reading ${number(scan.seen)} of ${number(scan.total)}` : 'Reading'}</span>
    </>
  );
}

function ScanNotices({ scan, dead }: { scan: ScanState; dead: number | undefined }): VNode {
  return (
    <>
      {dead !== undefined && scan.isCountComparable && dead !== scan.expected && (
        <Notice
          tone="info"
          title="The dead letters have changed since they were read"
          detail={`There ${dead === 1 ? 'is' : 'are'} now ${number(dead)}. Read again to see them as they are.`}
        />
      )}
      {scan.unlisted > 0 && (
        <Notice
          tone="warn"
          title={`${count(scan.unlisted, 'more dead letter')} did not fit in the console's memory`}
          detail="Deal with these and read again, or use the warren command, which has no limit."
        />
      )}
    </>
  );
}
