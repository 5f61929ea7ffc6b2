import type { VNode } from 'preact';
import { read, save } from '../api.js';
import { count } from '../format.js';
import { useRemote, useTitle } from '../hooks.js';
import { Icon } from '../parts/icon.js';
import { Empty, Failure, Loading } from '../parts/states.js';
import { Json } from '../parts/values.js';
import type { Route } from '../route.js';

interface Reference {
  $ref?: string;
}

/** The parts of an AsyncAPI 3 document that are shown. */
interface AsyncApi {
  operations?: Record<string, { action: string; channel: Reference; messages?: Reference[] }>;
}

export function AsyncApiView({ route }: { route: Route }): VNode {
  useTitle('AsyncAPI');
  const { data, problem, reload } = useRemote<AsyncApi>('asyncapi', () => read('asyncapi', { broker: route.broker }));
  const operations = Object.entries(data?.operations ?? {});
  const download = (): void => save(new Blob([JSON.stringify(data, null, 2)]), 'asyncapi.json');
  return (
    <>
      <div class="heading">
        <h1>AsyncAPI</h1>
        <p class="muted">The messages that this app receives and sends, and their schemas</p>
      </div>
      <Failure problem={problem} retry={reload} />
      {!problem && (
        <section class="card" aria-label="Operations">
          {!data ? (
            <Loading label="Describing the app" />
          ) : operations.length === 0 ? (
            <Empty icon="search" title="No operations">
              Each handler of the app appears here.
            </Empty>
          ) : (
            <>
              <header>
                <h2>{count(operations.length, 'operation')}</h2>
                <button onClick={download}>
                  <Icon name="download" /> Download
                </button>
              </header>
              {operations.map(([name, { action, channel, messages = [] }]) => (
                <details key={name}>
                  <summary>
                    <Icon name="right" />
                    <span class="pill info">{action}</span>
                    <strong>{name}</strong>
                    <code>{resolve<{ address?: string }>(data, channel).address}</code>
                  </summary>
                  {messages.map((message) => {
                    const described = resolve<{ payload?: Reference }>(data, message);
                    const payload = described.payload && resolve(data, described.payload);
                    return <Json key={message.$ref} text={JSON.stringify({ ...described, payload })} />;
                  })}
                </details>
              ))}
            </>
          )}
        </section>
      )}
    </>
  );
}

/** Follows `$ref`s within the document. */
function resolve<T extends object>(root: object, node: Reference): T {
  if (!node.$ref) return node as T;
  const steps = node.$ref.split('/').slice(1);
  const names = steps.map((step) => decodeURIComponent(step).replaceAll('~1', '/').replaceAll('~0', '~'));
  return resolve(
    root,
    names.reduce((parent, name) => (Reflect.get(parent, name) as object | undefined) ?? {}, root),
  );
}
