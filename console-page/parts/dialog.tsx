import type { ComponentChildren, VNode } from 'preact';
import { useId, useLayoutEffect, useRef } from 'preact/hooks';
import { useTask } from '../hooks.js';
import { Icon } from './icon.js';
import { Failure } from './states.js';

interface DialogProps {
  title: string;
  kind: 'drawer' | 'prompt';
  onClose: () => void;
  children: ComponentChildren;
}

/** Modal while it is rendered. The browser keeps the focus inside, closes it on Escape, and gives the focus back. */
export function Dialog({ title, kind, onClose, children }: DialogProps): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    return () => element?.close();
  }, []);
  return (
    <dialog ref={dialog} class={kind} aria-labelledby={titleId} onCancel={onClose}>
      <header>
        <h2 id={titleId}>{title}</h2>
        <button class="quiet square" aria-label="Close" onClick={onClose}>
          <Icon name="close" />
        </button>
      </header>
      {children}
    </dialog>
  );
}

interface ConfirmProps {
  title: string;
  /** The label of the button that goes ahead. */
  action: string;
  isDestructive?: boolean;
  onConfirm: (form: FormData) => Promise<unknown>;
  onClose: () => void;
  children: ComponentChildren;
}

/** Asks before a change, and stays open with the reason if the change is refused. */
export function Confirm({ title, action, isDestructive, onConfirm, onClose, children }: ConfirmProps): VNode {
  const task = useTask();
  return (
    <Dialog title={title} kind="prompt" onClose={onClose}>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          const form = new FormData(event.currentTarget);
          task.run(() => onConfirm(form).then(onClose));
        }}
      >
        <div class="body">
          {children}
          <Failure problem={task.problem} />
        </div>
        <footer>
          <button type="button" onClick={onClose} autofocus>
            Cancel
          </button>
          <button class={isDestructive ? 'danger' : 'primary'} aria-busy={task.isBusy}>
            {action}
          </button>
        </footer>
      </form>
    </Dialog>
  );
}
