import type { Link } from '../broker/link.js';
import { NoteWriter } from '../notes/note-writer.js';
import type { QueueSettings } from '../options/handler-options.js';
import type { RetryPolicy } from '../policy/decide.js';
import { processStateOf } from './execution/process-state.js';
import type { ProcessState } from './execution/process-state.js';
import { StartLog } from './isolation/start-log.js';
import { TrialRecord } from './isolation/trial-record.js';
import { PastReader } from './read/past-reader.js';
import { Brake } from './recovery/brake.js';
import { Copier } from './recovery/copier.js';
import { HandBack } from './recovery/hand-back.js';
import { Recovery } from './recovery/recovery.js';
import type { Services } from './services.js';
import { QueueTopology } from './source/queue-topology.js';
import { OrderedSize } from './window/ordered-window.js';

/** The parts of one queue that outlive its channels. */
export interface QueueParts {
  readonly settings: QueueSettings;
  readonly services: Services;
  readonly process: ProcessState;
  readonly topology: QueueTopology;
  /** For a message that has reached no handler: that of the handler with the most retries. */
  readonly fallbackPolicy: RetryPolicy;
  readonly pasts: PastReader;
  readonly brake: Brake | undefined;
  readonly notes: NoteWriter;
  readonly copier: Copier;
  readonly handBack: HandBack;
  readonly recovery: Recovery;
  readonly trialRecord: TrialRecord;
  readonly startLog: StartLog;
  readonly orderedSize: OrderedSize;
}

export function partsOf(
  settings: QueueSettings,
  link: Link,
  mayDeclare: boolean,
  services: Services,
  onBrake: (isOn: boolean) => void,
): QueueParts {
  const { driver, sender, reporter, classify } = services;
  const queue = settings.name;
  const topology = new QueueTopology(settings, link, mayDeclare, reporter);
  const fallbackPolicy = settings.handlers.reduce((a, b) => (b.maxRetries > a.maxRetries ? b : a));
  const brake = settings.brake && new Brake(settings.brake, onBrake);
  const notes = new NoteWriter(queue, sender, mayDeclare, reporter);
  const copier = new Copier(topology, sender, reporter);
  return {
    settings,
    services,
    process: processStateOf(driver),
    topology,
    fallbackPolicy,
    pasts: new PastReader(queue),
    brake,
    notes,
    copier,
    handBack: new HandBack(copier, fallbackPolicy),
    recovery: new Recovery({ queue, fallbackPolicy, topology, copier, notes, brake, reporter, driver, classify }),
    trialRecord: new TrialRecord(topology, sender, reporter),
    startLog: new StartLog(topology, sender, reporter),
    orderedSize: new OrderedSize(Number(settings.prefetch)),
  };
}
