import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { LetterDetail, Target, PayloadCheck } from '../../lib/console/protocol.js';
import { command } from '../api.js';
import { useRemote } from '../hooks.js';
import { indented } from '../json-tokens.js';
import { Icon } from '../parts/icon.js';
import { Failure, Notice } from '../parts/states.js';
import type { ActionProps } from './confirm-change.js';

const TYPING_MS = 300;

interface Props extends ActionProps {
  target: Target;
  letter: LetterDetail;
  onBack: () => void;
}

export function MendForm({ target, letter, canAct, onChange, onBack }: Props): VNode {
  const { scan, row, payload, reason } = letter;
  const [draft, setDraft] = useState(() => (payload.kind === 'json' ? indented(payload.text) : payload.text));
  const [settled, setSettled] = useState(draft);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(draft), TYPING_MS);
    return () => clearTimeout(timer);
  }, [draft]);

  // A text area turns every line ending into a line feed.
  const text = payload.kind === 'text' && payload.text.includes('\r\n') ? settled.replace(/\r?\n/g, '\r\n') : settled;
  const mend = { scan, row, text };
  const check = useRemote(scan + text, () => command('check', target, mend));
  const isValid = draft === settled && !check.isStale && !check.problem && check.data?.violations.length === 0;
  return (
    <>
      <div class="body">
        <blockquote>{reason}</blockquote>
        <textarea
          aria-label="Payload"
          spellcheck={false}
          ref={focusOnce}
          value={draft}
          onInput={(event) => setDraft(event.currentTarget.value)}
        />
        {check.problem ? <Failure problem={check.problem} /> : check.data && <Outcome result={check.data} />}
      </div>
      <footer>
        <button onClick={onBack}>Back</button>
        <button class="primary" disabled={!canAct || !isValid} onClick={() => onChange({ kind: 'mend', mend })}>
          <Icon name="replay" /> Replay mended
        </button>
      </footer>
    </>
  );
}

function focusOnce(element: HTMLElement | null): void {
  element?.focus();
}

function Outcome({ result: { hasSchema, violations } }: { result: PayloadCheck }): VNode {
  if (violations.length) return <Notice tone="bad" title="This would be refused" detail={violations.join('\n')} />;
  if (hasSchema) return <Notice tone="good" title="It fits the handler's schema" />;
  return <Notice tone="warn" title="No schema is known for this message" detail="The handler may still refuse it." />;
}
