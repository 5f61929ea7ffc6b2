import type { VNode } from 'preact';
import type { Mend, Selection, Target } from '../../lib/console/protocol.js';
import { command } from '../api.js';
import { count, number } from '../format.js';
import { Confirm } from '../parts/dialog.js';
import { Icon } from '../parts/icon.js';

/** Fixed when the question is asked, so that the answer applies to what was on the page then. */
export type Change =
  | { readonly kind: 'replay' | 'purge'; readonly selection: Selection; readonly reason?: string }
  | { readonly kind: 'mend'; readonly mend: Mend };

export interface ActionProps {
  /** False while the dead letters are being read or changed. */
  canAct: boolean;
  isReadOnly: boolean;
  onChange: (change: Change) => void;
  onExport: (selection: Selection) => void;
}

export function Actions(props: ActionProps & { selection: Selection; reason?: string }): VNode {
  const { selection, reason, canAct, isReadOnly, onChange, onExport } = props;
  return (
    <div class="actions">
      <button disabled={!canAct} onClick={() => onExport(selection)}>
        <Icon name="download" /> Export
      </button>
      {!isReadOnly && (
        <>
          <button class="caution" disabled={!canAct} onClick={() => onChange({ kind: 'purge', selection, reason })}>
            <Icon name="trash" /> Purge
          </button>
          <button class="primary" disabled={!canAct} onClick={() => onChange({ kind: 'replay', selection, reason })}>
            <Icon name="replay" /> Replay{selection.count > 1 && ` ${number(selection.count)}`}
          </button>
        </>
      )}
    </div>
  );
}

interface Props {
  change: Change;
  target: Target;
  onStart: () => void;
  onClose: () => void;
}

export function ConfirmChange({ change, target, onStart, onClose }: Props): VNode {
  const queue = <code>{target.queue}</code>;
  if (change.kind === 'mend') {
    const mend = (): Promise<void> => command('mend', target, change.mend).then(onStart);
    return (
      <Confirm title="Replay 1 mended message?" action="Replay 1 message" onConfirm={mend} onClose={onClose}>
        <p>Your version goes to {queue}. The dead letter is deleted only once the broker has confirmed that.</p>
      </Confirm>
    );
  }

  const { selection, reason } = change;
  const messages = count(selection.count, 'message');
  const quote = reason && <blockquote>{reason}</blockquote>;
  if (change.kind === 'purge') {
    const purge = (): Promise<void> => command('purge', target, { selection }).then(onStart);
    return (
      <Confirm
        title={`Purge ${messages}?`}
        action={`Purge ${messages}`}
        isDestructive
        onConfirm={purge}
        onClose={onClose}
      >
        {quote}
        <p>
          This deletes {messages} for good from the dead letters of {queue}. Export first to keep a copy.
        </p>
      </Confirm>
    );
  }

  const replay = (form: FormData): Promise<void> =>
    command('replay', target, { selection, rate: Number(form.get('rate')) || undefined }).then(onStart);
  return (
    <Confirm title={`Replay ${messages}?`} action={`Replay ${messages}`} onConfirm={replay} onClose={onClose}>
      {quote}
      <p>
        This sends {messages} back to {queue} with a fresh retry budget. No other dead letter is touched.
      </p>
      {selection.count > 1 && (
        <label class="field">
          Messages a second
          <input name="rate" type="number" min="0.01" step="any" placeholder="As fast as possible" />
        </label>
      )}
    </Confirm>
  );
}
