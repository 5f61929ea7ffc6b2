import type { VNode } from 'preact';
import { HISTORY_MS } from '../overview.js';
import type { Sample } from '../overview.js';

const SERIES = ['ready', 'waiting', 'suspect', 'dead'] as const;
const WIDTH = 160;
const HEIGHT = 32;

/** One line for each count that has not been zero throughout, all on one scale. */
export function LiveChart({ history }: { history: readonly Sample[] }): VNode {
  const now = history.at(-1)?.at ?? 0;
  const spanMs = Math.min(HISTORY_MS, Math.max(1, now - (history[0]?.at ?? 0)));
  const top = Math.max(1, ...history.flatMap((sample) => SERIES.map((name) => sample[name])));
  const lineOf = (name: (typeof SERIES)[number]): string => {
    const y = (sample: Sample): number => HEIGHT - 2 - ((HEIGHT - 6) * sample[name]) / top;
    const steps = history.map((sample) => `L${WIDTH * (1 - (now - sample.at) / spanMs)} ${y(sample)}`);
    return `M0 ${history[0] && y(history[0])}${steps.join('')}`;
  };
  return (
    <svg
      class="chart"
      viewBox={`0 0 ${WIDTH} ${HEIGHT}`}
      preserveAspectRatio="none"
      role="img"
      aria-label="Recent counts"
    >
      <path class="axis" d={`M0 ${HEIGHT - 2}H${WIDTH}`} />
      {SERIES.filter((name) => history.some((sample) => sample[name])).map((name) => (
        <g key={name} class={name}>
          <path class="area" d={`${lineOf(name)}V${HEIGHT - 2}H0Z`} />
          <path class="line" d={lineOf(name)} />
        </g>
      ))}
    </svg>
  );
}

/** Bars on their own scale, so that a rare cause shows its start as plainly as a common one. */
export function Timeline({ counts }: { counts: readonly number[] }): VNode {
  const top = Math.max(1, ...counts);
  const bars = counts.map((count, at) => (count ? `M${at * 4} 28v${-3 - (23 * count) / top}h3V28Z` : ''));
  return (
    <svg class="chart timeline" viewBox={`0 0 ${counts.length * 4} 29`} preserveAspectRatio="none" aria-hidden="true">
      <path class="axis" d={`M0 28H${counts.length * 4}`} />
      <path class="bars" d={bars.join('')} />
    </svg>
  );
}
