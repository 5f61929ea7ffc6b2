import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { ParkedRow, Session } from '../../lib/console/protocol.js';
import { command, read } from '../api.js';
import { count, date, duration, number } from '../format.js';
import { useRemote, useTicks, useTitle } from '../hooks.js';
import { Confirm, Dialog } from '../parts/dialog.js';
import { Icon } from '../parts/icon.js';
import { MessageTable } from '../parts/message-table.js';
import { Empty, Failure, Loading, Notice } from '../parts/states.js';
import { FieldList, PayloadText, Tiles } from '../parts/values.js';
import { go, hrefOf } from '../route.js';
import type { Route } from '../route.js';

export const BACKLOG_POLL_MS = 5_000;

const CHANGES = {
  retry: {
    verb: 'Retry',
    done: 'Retried',
    effect: 'The relay tries again. What the broker still refuses is parked once more.',
  },
  discard: {
    verb: 'Discard',
    done: 'Discarded',
    effect: 'They are deleted for good, and later messages with the same key go ahead.',
  },
};

export function OutboxView({ session, route }: { session: Session; route: Route }): VNode {
  useTitle('Outbox');
  const target = { broker: route.broker };
  const backlog = useRemote(
    'backlog',
    () => read('backlog', target),
    () => BACKLOG_POLL_MS,
  );
  const { backlog: pending, delayed, parked, oldestAgeMs } = backlog.data ?? {};
  const after = Number(route.after) || undefined;
  const { data, problem, reload } = useRemote(backlog.data && `${parked} ${after}`, () =>
    read('parked', target, { after }),
  );
  const rows = data?.rows;
  const ids = rows?.map(({ id }) => id) ?? [];
  const [ticks, tick] = useTicks<number>(ids.join());
  const [asked, setAsked] = useState<{ change: keyof typeof CHANGES; ids: readonly number[] }>();
  const [outcome, setOutcome] = useState<string>();
  const chosen = ticks.size ? [...ticks] : ids;
  const opened = rows?.find(({ id }) => String(id) === route.message);

  const carryOut = async ({ change, ids }: NonNullable<typeof asked>): Promise<void> => {
    const done = await command(change, target, { ids });
    setOutcome(`${CHANGES[change].done} ${count(done.count, 'message')}`);
    backlog.reload();
    reload();
  };
  return (
    <>
      <div class="heading">
        <h1>Outbox</h1>
        <p class="muted">Messages saved with a transaction, on their way to the broker</p>
      </div>
      <Failure problem={backlog.problem ?? problem} />
      {outcome && <Notice tone="good" title={outcome} />}
      <Tiles
        tiles={[
          {
            label: 'Backlog',
            series: 'ready',
            value: pending,
            hint: oldestAgeMs ? `the oldest for ${duration(oldestAgeMs)}` : 'due to be published',
          },
          { label: 'Delayed', series: 'waiting', value: delayed, hint: 'due later' },
          { label: 'Parked', series: 'dead', value: parked, hint: 'could not be published' },
        ]}
      />
      {!rows ? (
        !backlog.problem &&
        !problem && (
          <div class="card">
            <Loading label="Reading the outbox" />
          </div>
        )
      ) : !parked ? (
        <div class="card">
          <Empty icon="check" title="Nothing is parked">
            A message that the broker keeps refusing is parked here, with the reason.
          </Empty>
        </div>
      ) : (
        <section class="card" aria-labelledby="parked">
          <header>
            <h2 id="parked">
              {rows.length < parked && `${number(rows.length)} of `}
              {count(parked, 'parked message')}
            </h2>
            {!session.isReadOnly && rows.length > 0 && (
              <div class="actions">
                <button class="caution" onClick={() => setAsked({ change: 'discard', ids: chosen })}>
                  <Icon name="trash" /> Discard
                </button>
                <button class="primary" onClick={() => setAsked({ change: 'retry', ids: chosen })}>
                  <Icon name="replay" /> Retry {number(chosen.length)}
                </button>
              </div>
            )}
          </header>
          <MessageTable
            rows={rows.map((row) => ({
              ...row,
              key: row.id,
              name: row.messageId || `Row ${row.id}`,
              href: hrefOf({ ...route, message: String(row.id) }),
              preview: `${row.exchange || '(default)'} → ${row.routingKey}`,
              at: row.addedAt,
            }))}
            timeHeading="Saved"
            ticks={ticks}
            tick={tick}
          />
          {rows.length < parked && (
            <footer>
              {after && (
                <a class="button" href={hrefOf({ ...route, after: undefined })}>
                  First page
                </a>
              )}
              {data?.hasMore && (
                <a class="button" href={hrefOf({ ...route, after: String(ids.at(-1)) })}>
                  Next page
                </a>
              )}
            </footer>
          )}
        </section>
      )}
      {opened && <ParkedDrawer row={opened} onClose={() => go({ ...route, message: undefined })} />}
      {asked && (
        <Confirm
          title={`${CHANGES[asked.change].verb} ${count(asked.ids.length, 'message')}?`}
          action={`${CHANGES[asked.change].verb} ${count(asked.ids.length, 'message')}`}
          isDestructive={asked.change === 'discard'}
          onConfirm={() => carryOut(asked)}
          onClose={() => setAsked(undefined)}
        >
          <p>{CHANGES[asked.change].effect}</p>
        </Confirm>
      )}
    </>
  );
}

function ParkedDrawer({ row, onClose }: { row: ParkedRow; onClose: () => void }): VNode {
  return (
    <Dialog title="Parked message" kind="drawer" onClose={onClose}>
      <div class="body">
        <blockquote>{row.reason}</blockquote>
        <FieldList
          fields={[
            ['Message id', row.messageId ?? 'none'],
            ['Saved', date(row.addedAt)],
            ['Attempts', String(row.attempts)],
            ['Exchange', row.exchange || '(default)'],
            ['Routing key', row.routingKey],
            ['Order key', row.key ?? 'none'],
            ['Waiting behind it', count(row.held, 'message')],
          ]}
        />
        <h3>Payload</h3>
        <PayloadText payload={row.payload} />
      </div>
    </Dialog>
  );
}
