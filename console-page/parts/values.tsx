import type { VNode } from 'preact';
import { useMemo } from 'preact/hooks';
import type { Fields, Payload } from '../../lib/console/protocol.js';
import { ago, date, number, size } from '../format.js';
import { indented, jsonTokens } from '../json-tokens.js';

/** Past this length, an element for each token would make the page slow. */
const MAX_COLOURED = 30_000;

export function Json({ text }: { text: string }): VNode {
  const content = useMemo(
    () =>
      text.length > MAX_COLOURED
        ? indented(text)
        : jsonTokens(text).map((token) => (token.kind ? <span class={token.kind}>{token.text}</span> : token.text)),
    [text],
  );
  return <pre tabindex={0}>{content}</pre>;
}

export function PayloadText({ payload }: { payload: Payload }): VNode {
  return (
    <>
      {payload.problem && <p class="hint">{payload.problem}</p>}
      {payload.kind === 'json' ? <Json text={payload.text} /> : <pre tabindex={0}>{payload.text || '(empty)'}</pre>}
      {payload.isCut && <p class="hint">This is the start of a body of {size(payload.bytes)}.</p>}
    </>
  );
}

export function FieldList({ fields }: { fields: Fields }): VNode {
  return (
    <dl class="fields">
      {fields.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Time({ at }: { at: number | undefined }): VNode {
  if (at === undefined) return <span class="muted">unknown</span>;
  return (
    <time dateTime={new Date(at).toISOString()} title={date(at)}>
      {ago(Date.now() - at)}
    </time>
  );
}

export interface Tile {
  label: string;
  /** The class that colours it. */
  series: string;
  value: number | undefined;
  hint: string;
}

export function Tiles({ tiles }: { tiles: readonly Tile[] }): VNode {
  return (
    <dl class="tiles">
      {tiles.map(({ label, series, value, hint }) => (
        <div key={label} class={`card ${series} ${value ? 'lit' : ''}`}>
          <dt>{label}</dt>
          <dd>
            <b>{value === undefined ? '–' : number(value)}</b>
            <small>{hint}</small>
          </dd>
        </div>
      ))}
    </dl>
  );
}
