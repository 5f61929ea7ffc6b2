import { render } from 'preact';
import type { VNode } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import type { Session } from '../lib/console/protocol.js';
import { read } from './api.js';
import { useRemote } from './hooks.js';
import { useQueues } from './overview.js';
import { Icon } from './parts/icon.js';
import { Failure, Loading } from './parts/states.js';
import { hrefOf, useRoute } from './route.js';
import type { Route } from './route.js';
import { AsyncApiView } from './views/async-api.js';
import { DeadLettersView } from './views/dead-letters.js';
import { OutboxView } from './views/outbox.js';
import { QueuesView } from './views/queues.js';

const THEME = 'warren-theme';

function App(): VNode {
  const route = useRoute();
  const { data: session, problem, reload } = useRemote('session', () => read('session'));
  const place = hrefOf({ view: route.view, broker: route.broker, queue: route.queue });
  const main = useRef<HTMLElement>(null);
  // As on a page that has just loaded, the keyboard starts from the top of a new view.
  useEffect(() => {
    if (document.activeElement === document.body) main.current?.focus();
    scrollTo(0, 0);
  }, [place]);
  return (
    <>
      <TopBar session={session} route={route} />
      <main ref={main} tabindex={-1}>
        {session ? (
          <View session={session} route={route} place={place} />
        ) : problem ? (
          <Failure problem={problem} retry={reload} />
        ) : (
          <Loading label="Loading" />
        )}
      </main>
    </>
  );
}

function View({ session, route, place }: { session: Session; route: Route; place: string }): VNode {
  const queues = useQueues();
  if (route.view === 'outbox') return <OutboxView key={place} session={session} route={route} />;
  if (route.view === 'asyncapi') return <AsyncApiView key={place} route={route} />;
  if (route.view !== 'queue') return <QueuesView session={session} queues={queues} />;
  const live = queues.data?.find(({ broker, queue }) => broker === route.broker && queue === route.queue);
  return <DeadLettersView key={place} session={session} route={route} live={live} />;
}

function TopBar({ session, route }: { session: Session | undefined; route: Route }): VNode {
  const tabs = (session?.brokers ?? []).flatMap(({ name: broker, hasOutbox, hasAsyncApi }) => [
    ...(hasOutbox ? [{ view: 'outbox', label: 'Outbox', broker }] : []),
    ...(hasAsyncApi ? [{ view: 'asyncapi', label: 'AsyncAPI', broker }] : []),
  ]);
  const current = tabs.find(({ view, broker }) => view === route.view && broker === route.broker);
  return (
    <header class="top">
      <span class="brand">
        <img src={new URL('icon.svg', import.meta.url).href} alt="" /> Warren
      </span>
      <nav>
        <a href={hrefOf({ view: '' })} aria-current={!current && 'page'}>
          Queues
        </a>
        {tabs.map((tab) => (
          <a
            key={tab.view + tab.broker}
            href={hrefOf({ view: tab.view, broker: tab.broker })}
            aria-current={tab === current && 'page'}
          >
            {tab.label}
            {tab.broker !== undefined && <span class="tag">{tab.broker}</span>}
          </a>
        ))}
      </nav>
      {session?.address && <code class="who">{session.address}</code>}
      {session?.isReadOnly && <span class="pill info">Read-only</span>}
      <span class="who">{session?.user}</span>
      <button class="quiet square" aria-label="Switch between light and dark" onClick={switchTheme}>
        <Icon name="theme" />
      </button>
    </header>
  );
}

/** The system's choice holds until the user makes another, and again once the two agree. */
function switchTheme(): void {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const next = (localStorage.getItem(THEME) ?? system) === 'dark' ? 'light' : 'dark';
  if (next === system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, next);
  applyTheme();
}

function applyTheme(): void {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? '';
}

// The one-time secret is spent, and would only clutter an address that is shared.
if (location.search.startsWith('?secret=')) history.replaceState(null, '', location.pathname + location.hash);
applyTheme();
render(<App />, document.body);
