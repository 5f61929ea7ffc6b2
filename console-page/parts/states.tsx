import type { ComponentChildren, VNode } from 'preact';
import type { Problem } from '../../lib/console/protocol.js';
import { Icon } from './icon.js';
import type { IconName } from './icon.js';

interface NoticeProps {
  tone: 'bad' | 'warn' | 'good' | 'info';
  title: string;
  detail?: string;
  /** Buttons. */
  children?: ComponentChildren;
}

export function Notice({ tone, title, detail, children }: NoticeProps): VNode {
  return (
    <div class={`notice ${tone}`} role={tone === 'bad' ? 'alert' : 'status'}>
      <Icon name={tone === 'good' ? 'check' : tone === 'info' ? 'refresh' : 'alert'} />
      <div class="grow">
        <strong>{title}</strong>
        {detail && <p>{detail}</p>}
      </div>
      {children}
    </div>
  );
}

export function Failure({ problem, retry }: { problem: Problem | undefined; retry?: () => void }): VNode | null {
  if (!problem) return null;
  return (
    <Notice tone="bad" {...problem}>
      {retry && <button onClick={retry}>Try again</button>}
    </Notice>
  );
}

export function Empty({
  icon,
  title,
  children,
}: {
  icon: IconName;
  title: string;
  children: ComponentChildren;
}): VNode {
  return (
    <div class="empty">
      <span class={`empty-mark ${icon === 'check' ? 'good' : ''}`}>
        <Icon name={icon} />
      </span>
      <h2>{title}</h2>
      <p>{children}</p>
    </div>
  );
}

export function Loading({ label }: { label: string }): VNode {
  return (
    <div class="skeleton" role="status" aria-label={label}>
      <span />
      <span />
      <span />
      <span />
    </div>
  );
}
