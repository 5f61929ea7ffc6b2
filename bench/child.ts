// A contender's process. It loads one library, and stays for all the rounds of a row, so that its code is warm.
import { writeFileSync } from 'node:fs';
import { Session } from 'node:inspector/promises';
import { PLAYS } from './roles.js';
import type { Command, Contender, Outcome, Setup, Task } from './task.js';

const MEMORY_SAMPLE_MS = 50;

const { library, telemetry } = JSON.parse(process.argv[2] as string) as Setup;
// Instrumentation must be in place before the library loads amqplib.
const sdk = telemetry && (await import('./contenders/telemetry.js')).startSdk(library, telemetry);
const contender = (await import(`./contenders/${library}.js`)) as Required<Contender>;

/** Gives the function that ends the profile and writes it. */
async function startProfile(path: string): Promise<() => Promise<void>> {
  const session = new Session();
  session.connect();
  await session.post('Profiler.enable');
  await session.post('Profiler.start');
  return async () => {
    writeFileSync(path, JSON.stringify((await session.post('Profiler.stop')).profile));
    session.disconnect();
  };
}

async function observe(task: Task): Promise<{ finish(): Promise<Outcome>; stop(): Promise<unknown> }> {
  let peak = 0;
  const sample = (): number => (peak = Math.max(peak, process.memoryUsage.rss()));
  const sampler = setInterval(sample, MEMORY_SAMPLE_MS);
  const endProfile = task.profile ? await startProfile(task.profile) : undefined;
  const part = await PLAYS[task.role](contender, task);
  return {
    async finish() {
      const timing = await part.finish();
      clearInterval(sampler);
      await endProfile?.();
      return { ...timing, peakResidentBytes: sample() };
    },
    stop: () => part.stop().then(() => sdk?.verify(task.count)),
  };
}

let current: Awaited<ReturnType<typeof observe>>;

async function obey(command: Command): Promise<unknown> {
  if (command.type === 'start') current = await observe(command.task);
  else if (command.type === 'finish') return current.finish();
  else await current.stop();
}

// A failure is an unhandled rejection: it is printed, and the process ends.
process.on('message', (command: Command) => void obey(command).then((answer) => process.send?.(answer ?? {})));
process.on('disconnect', () => process.exit());
process.send?.({});
