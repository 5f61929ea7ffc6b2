import type { ComponentChildren, VNode } from 'preact';
import { Time } from './values.js';

export interface MessageRow {
  readonly key: number;
  readonly name: string;
  readonly href: string;
  readonly tag?: string;
  readonly preview: string;
  readonly reason: string;
  readonly attempts: number;
  readonly at: number | undefined;
}

interface Props {
  rows: readonly MessageRow[];
  timeHeading: ComponentChildren;
  order?: 'ascending' | 'descending';
  ticks: ReadonlySet<number>;
  tick: (keys: readonly number[], isTicked: boolean) => void;
}

/** Failed messages, each of which can be ticked and opened. */
export function MessageTable({ rows, timeHeading, order, ticks, tick }: Props): VNode {
  const checkbox = (label: string, keys: readonly number[]): VNode => (
    <input
      type="checkbox"
      aria-label={label}
      checked={keys.every((key) => ticks.has(key))}
      onChange={(event) => tick(keys, event.currentTarget.checked)}
    />
  );
  const allKeys = rows.map(({ key }) => key);
  return (
    <table class="letters">
      <thead>
        <tr>
          <th class="tick">{checkbox('Select this page', allKeys)}</th>
          <th>Message</th>
          <th>Reason</th>
          <th class="number">Attempts</th>
          <th class="when" aria-sort={order}>
            {timeHeading}
          </th>
        </tr>
      </thead>
      <tbody>
        {rows.map(({ key, name, href, tag, preview, reason, attempts, at }) => (
          <tr key={key} class={`linked ${ticks.has(key) ? 'chosen' : ''}`}>
            <td class="tick">{checkbox(`Select ${name}`, [key])}</td>
            <th scope="row">
              <div class="line">
                <a href={href}>{name}</a>
                {tag && <span class="tag">{tag}</span>}
              </div>
              <code>{preview}</code>
            </th>
            <td class="reason">
              <span class="clamp">{reason}</span>
            </td>
            <td class="number">{attempts}</td>
            <td class="when">
              <Time at={at} />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
