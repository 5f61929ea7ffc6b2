import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Listing } from '../../lib/console/protocol.js';
import { count, number, shortDate } from '../format.js';
import { Timeline } from '../parts/charts.js';
import { Time } from '../parts/values.js';
import { hrefOf } from '../route.js';
import type { Route } from '../route.js';

const SHOWN_AT_FIRST = 6;

export function Causes({ listing, route }: { listing: Listing; route: Route }): VNode {
  const { causes, moreCauses, period } = listing;
  const [isOpen, setOpen] = useState(false);
  const shown = causes.filter(({ id }, at) => isOpen || at < SHOWN_AT_FIRST || id === route.cause);
  return (
    <section class="card" aria-labelledby="causes">
      <header>
        <h2 id="causes">{count(causes.length + moreCauses, 'cause')}</h2>
        {route.cause && <a href={hrefOf({ ...route, cause: undefined, page: undefined })}>Show every cause</a>}
      </header>
      <table class="causes">
        <thead>
          <tr>
            <th class="number">Count</th>
            <th>Reason</th>
            <th class="when">Began</th>
            <th class="when">Latest</th>
            <th class="span">
              <span>{period && shortDate(period[0])}</span>
              <span>{period && shortDate(period[1])}</span>
            </th>
          </tr>
        </thead>
        <tbody>
          {shown.map(({ id, reason, count, first, last, timeline }) => (
            <tr key={id} class={`linked ${id === route.cause ? 'chosen' : ''}`}>
              <td class="number">{number(count)}</td>
              <th scope="row">
                <a
                  class="clamp"
                  aria-current={id === route.cause}
                  href={hrefOf({ ...route, cause: id === route.cause ? undefined : id, page: undefined })}
                >
                  {reason}
                </a>
              </th>
              <td class="when" data-label="Began">
                <Time at={first} />
              </td>
              <td class="when" data-label="Latest">
                <Time at={last} />
              </td>
              <td class="span">
                <Timeline counts={timeline} />
              </td>
            </tr>
          ))}
        </tbody>
      </table>
      {causes.length > SHOWN_AT_FIRST && (
        <footer>
          <button class="quiet" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
            {isOpen ? 'Show fewer' : `Show ${number(causes.length - shown.length)} more`}
          </button>
          {isOpen && moreCauses > 0 && <span class="muted">Search to find the other {number(moreCauses)}.</span>}
        </footer>
      )}
    </section>
  );
}
