import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { JobState, Target } from '../../lib/console/protocol.js';
import { command } from '../api.js';
import { count, number } from '../format.js';
import { useTask } from '../hooks.js';
import { Icon } from '../parts/icon.js';
import { Failure, Notice } from '../parts/states.js';

const VERBS: Record<JobState['kind'], [running: string, done: string]> = {
  replay: ['Replaying', 'Replayed'],
  purge: ['Purging', 'Purged'],
  export: ['Exporting', 'Exported'],
  mend: ['Mending', 'Mended and replayed'],
};

export function isRunning({ state }: JobState): boolean {
  return state === 'running' || state === 'cancelling';
}

/** The latest work on a queue, whoever started it. */
export function JobNotice({
  job,
  target,
  onCancel,
}: {
  job: JobState;
  target: Target;
  onCancel: () => void;
}): VNode | null {
  const { id, kind, user, state, done, total, problem } = job;
  const [isDismissed, setDismissed] = useState(false);
  const task = useTask();
  const [running, finished] = VERBS[kind];
  const messages = count(total, 'message');

  if (isRunning(job)) {
    const cancel = (): void => task.run(() => command('cancel', target, { job: id }).then(onCancel));
    return (
      <div class="stack pinned">
        <Notice tone="info" title={`${running} ${messages}`} detail={`${number(done)} done. Started by ${user}.`}>
          <progress value={done} max={total} aria-label={running} />
          <button onClick={cancel} disabled={state === 'cancelling'}>
            {state === 'cancelling' ? 'Cancelling' : 'Cancel'}
          </button>
        </Notice>
        <Failure problem={task.problem} />
      </div>
    );
  }
  if (isDismissed) return null;
  const tally = `${finished} ${done === total ? '' : `${number(done)} of `}${messages}`;
  return (
    <Notice
      tone={state === 'failed' ? 'bad' : done < total ? 'warn' : 'good'}
      title={state === 'cancelled' ? `Cancelled. ${tally}` : tally}
      detail={problem && `${problem.title}. ${problem.detail}`}
    >
      <button class="quiet square" aria-label="Dismiss" onClick={() => setDismissed(true)}>
        <Icon name="close" />
      </button>
    </Notice>
  );
}
