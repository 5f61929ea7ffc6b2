import type { VNode } from 'preact';
import type { Filter, Listing, Selection } from '../../lib/console/protocol.js';
import { count, number } from '../format.js';
import { useTicks } from '../hooks.js';
import { Icon } from '../parts/icon.js';
import { MessageTable } from '../parts/message-table.js';
import { Empty } from '../parts/states.js';
import { go, hrefOf } from '../route.js';
import type { Route } from '../route.js';
import { Actions } from './confirm-change.js';
import type { ActionProps } from './confirm-change.js';

interface Props extends ActionProps {
  listing: Listing;
  route: Route;
  filter: Filter;
}

/** One page of dead letters. The actions apply to those that are ticked, or else to all that the filters let through. */
export function Letters({ listing, route, filter, ...actions }: Props): VNode {
  const { scan, rows, matched, page, pageSize, causes } = listing;
  const [ticks, tick] = useTicks<number>(JSON.stringify([scan.id, scan.listed, filter]));
  const selection: Selection = ticks.size
    ? { scan: scan.id, rows: [...ticks], count: ticks.size }
    : { scan: scan.id, filter, count: matched };
  const reason = ticks.size ? undefined : causes.find(({ id }) => id === filter.cause)?.reason;
  const isNewestFirst = route.order === 'newest';
  const turnTo = (next: number): void => go({ ...route, page: next > 1 ? String(next) : undefined });

  if (!matched) {
    return (
      <div class="card">
        <Empty icon="search" title="Nothing matches">
          <a href={hrefOf({ view: route.view, broker: route.broker, queue: route.queue })}>Clear the filters</a> to see{' '}
          {count(scan.listed, 'dead letter')}.
        </Empty>
      </div>
    );
  }
  return (
    <section class="card" aria-labelledby="letters">
      <header>
        <h2 id="letters">
          {ticks.size > 0 && `${number(ticks.size)} selected of `}
          {count(matched, 'dead letter')}
        </h2>
        <Actions selection={selection} reason={reason} {...actions} />
      </header>
      <MessageTable
        rows={rows.map((letter) => ({
          ...letter,
          key: letter.row,
          name: letter.id || 'No id',
          href: hrefOf({ ...route, message: letter.fingerprint }),
          tag: letter.routingKey,
          at: letter.deadAt,
        }))}
        timeHeading={
          <a href={hrefOf({ ...route, order: isNewestFirst ? undefined : 'newest', page: undefined })}>
            Failed {isNewestFirst ? '↓' : '↑'}
          </a>
        }
        order={isNewestFirst ? 'descending' : 'ascending'}
        ticks={ticks}
        tick={tick}
      />
      {matched > pageSize && (
        <footer>
          <span class="muted grow">
            {number((page - 1) * pageSize + 1)} to {number((page - 1) * pageSize + rows.length)} of {number(matched)}
          </span>
          <button class="square" aria-label="Previous page" disabled={page === 1} onClick={() => turnTo(page - 1)}>
            <Icon name="left" />
          </button>
          <button
            class="square"
            aria-label="Next page"
            disabled={page * pageSize >= matched}
            onClick={() => turnTo(page + 1)}
          >
            <Icon name="right" />
          </button>
        </footer>
      )}
    </section>
  );
}
