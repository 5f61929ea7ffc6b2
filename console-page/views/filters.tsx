import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import type { Age } from '../../lib/console/protocol.js';
import { Icon } from '../parts/icon.js';
import { currentRoute, go } from '../route.js';
import type { Route } from '../route.js';

const AGES: Record<Age | '', string> = {
  '': 'Any time',
  hour: 'Last hour',
  day: 'Last 24 hours',
  week: 'Last 7 days',
  older: 'Older than 7 days',
};
const TYPING_MS = 400;

export function Filters({ route, isBusy }: { route: Route; isBusy: boolean }): VNode {
  return (
    <div class="filters" role="search">
      <label class="search" aria-busy={isBusy}>
        <Icon name="search" />
        <TextFilter name="search" route={route} label="Search payloads, reasons and ids" shortcut="/" />
      </label>
      <TextFilter name="routingKey" route={route} label="Routing key" />
      <select
        aria-label="Time of failure"
        value={route.age ?? ''}
        onChange={(event) => go({ ...route, age: event.currentTarget.value, page: undefined })}
      >
        {Object.entries(AGES).map(([value, label]) => (
          <option key={value} value={value}>
            {label}
          </option>
        ))}
      </select>
    </div>
  );
}

interface TextFilterProps {
  name: 'search' | 'routingKey';
  route: Route;
  label: string;
  /** The key that moves the focus here. */
  shortcut?: string;
}

function TextFilter({ name, route, label, shortcut }: TextFilterProps): VNode {
  const input = useRef<HTMLInputElement>(null);
  const applied = route[name] ?? '';
  const [draft, setDraft] = useState<string>();
  useEffect(() => {
    if (draft === undefined) return;
    if (draft === applied) return setDraft(undefined);
    const timer = setTimeout(
      () => go({ ...currentRoute(), [name]: draft, page: undefined }, { replace: true }),
      TYPING_MS,
    );
    return () => clearTimeout(timer);
  }, [draft, applied]);
  useEffect(() => {
    const onKey = (event: KeyboardEvent): void => {
      if (event.key !== shortcut || (event.target as Element).closest('input[type=search], dialog')) return;
      event.preventDefault();
      input.current?.focus();
    };
    addEventListener('keydown', onKey);
    return () => removeEventListener('keydown', onKey);
  }, []);
  return (
    <input
      ref={input}
      type="search"
      aria-label={label}
      aria-keyshortcuts={shortcut}
      placeholder={label}
      maxLength={255}
      spellcheck={false}
      value={draft ?? applied}
      onInput={(event) => setDraft(event.currentTarget.value)}
    />
  );
}
