import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { LetterDetail, ScanState, Target } from '../../lib/console/protocol.js';
import { read } from '../api.js';
import { date, size } from '../format.js';
import { useRemote } from '../hooks.js';
import { Dialog } from '../parts/dialog.js';
import { Icon } from '../parts/icon.js';
import { Failure, Loading } from '../parts/states.js';
import { FieldList, PayloadText } from '../parts/values.js';
import { Actions } from './confirm-change.js';
import type { ActionProps } from './confirm-change.js';
import { MendForm } from './mend.js';

interface Props extends ActionProps {
  target: Target;
  fingerprint: string;
  scan: ScanState;
  onClose: () => void;
}

export function LetterDrawer({ target, fingerprint, scan, onClose, ...actions }: Props): VNode {
  const { data: letter, problem, reload } = useRemote(scan.id, () => read('letter', target, { fingerprint }));
  const [isMending, setMending] = useState(false);
  return (
    <Dialog title={isMending ? 'Mend the payload' : 'Dead letter'} kind="drawer" onClose={onClose}>
      {!letter ? (
        <div class="body">
          {problem ? <Failure problem={problem} retry={reload} /> : <Loading label="Loading the message" />}
        </div>
      ) : isMending ? (
        <MendForm target={target} letter={letter} {...actions} onBack={() => setMending(false)} />
      ) : (
        <>
          <div class="body">
            <Failure problem={problem} />
            <Letter letter={letter} onMend={actions.isReadOnly ? undefined : () => setMending(true)} />
          </div>
          <footer>
            <Actions selection={{ scan: letter.scan, rows: [letter.row], count: 1 }} {...actions} />
          </footer>
        </>
      )}
    </Dialog>
  );
}

function Letter({ letter, onMend }: { letter: LetterDetail; onMend: (() => void) | undefined }): VNode {
  const { id, reason, exchange, routingKey, handler, attempts, deadAt, payload, stack, properties, headers } = letter;
  return (
    <>
      <blockquote>{reason}</blockquote>
      <FieldList
        fields={[
          ['Message id', id ?? 'none'],
          ['Failed', deadAt === undefined ? 'unknown' : date(deadAt)],
          ['Attempts', String(attempts)],
          ['Handler', handler ?? 'unknown'],
          ['Exchange', exchange || '(default)'],
          ['Routing key', routingKey],
        ]}
      />
      <div class="subheading">
        <h3>Payload</h3>
        <span class="muted grow">{size(payload.bytes)}</span>
        {onMend && payload.kind !== 'binary' && !payload.isCut && (
          <button onClick={onMend}>
            <Icon name="edit" /> Mend
          </button>
        )}
      </div>
      <PayloadText payload={payload} />
      {stack && (
        <>
          <h3>Stack</h3>
          <pre tabindex={0} class="trace">
            {stack}
          </pre>
        </>
      )}
      <h3>Headers</h3>
      {headers.length ? <FieldList fields={headers} /> : <p class="muted">None</p>}
      <h3>Properties</h3>
      <FieldList fields={properties} />
    </>
  );
}
