// Results as Markdown, for the terminal and the docs alike.
import { markdownTable } from 'markdown-table';
import type { Row, Target } from '../rows/row.js';
import { METRICS } from '../task.js';
import type { Metric } from '../task.js';
import { paired } from './results.js';
import type { Results, RowResult } from './results.js';
import { medianOf } from './statistics.js';
import type { Estimate } from './statistics.js';
import { againstBestPeer, measure, verdictOf } from './verdicts.js';

const DEFAULT_METRICS: readonly Metric[] = ['rate', 'cpu'];

export const figure = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 }).format;
const times = (ratio: number): string => `${ratio.toFixed(2)}x`;

function withInterval({ median, interval }: Estimate, show: (value: number) => string): string {
  return show(median) + (interval ? ` (${interval.map(show).join(' to ')})` : '');
}

export function figuresTable(row: Row, { entries }: RowResult): string {
  const { metrics = DEFAULT_METRICS } = row;
  const lines = entries.map((entry) => [
    entry.prefetch ? `${entry.id}, prefetch ${entry.prefetch}` : entry.id,
    ...metrics.map((metric) => figure(medianOf(entry, metric))),
    String(entry.samples.length),
  ]);
  const heading = ['Contender', ...metrics.map((metric) => METRICS[metric]), 'Runs'];
  const table = markdownTable([heading, ...lines], { align: heading.map((_, column) => (column ? 'r' : 'l')) });
  return [`### ${row.title}`, row.note, table].filter(Boolean).join('\n\n');
}

function targetCells(target: Target, result: RowResult | undefined): string[] {
  const show = target.against.length && target.test !== 'within' ? times : figure;
  const measured = result && measure(target, result);
  const judged = (bound: number | undefined): string => {
    if (bound === undefined) return '';
    const limit = `${target.test === 'at least' ? '≥' : '≤'} ${show(bound)}`;
    return measured ? `${limit}: ${verdictOf(target, measured, bound)}` : limit;
  };
  return [measured ? withInterval(measured, show) : 'not measured', judged(target.floor), judged(target.aim)];
}

export function targetsTable(rows: readonly Row[], results: readonly RowResult[]): string {
  const lines = rows.flatMap((row) => {
    const result = results.find(({ id }) => id === row.id);
    return row.targets.map((target) => [`\`${row.id}\``, target.claim, ...targetCells(target, result)]);
  });
  return markdownTable([['Row', 'Target', 'Measured', 'Floor', 'Aim'], ...lines]);
}

/** The rows in which our rate is at least that of every peer, or those in which it is not. */
export function peersTable(results: readonly RowResult[], side: 'ahead' | 'behind'): string {
  const lines = paired(results).flatMap(([row, result]) => {
    const found = againstBestPeer(row, result);
    if (!found || found.ratio.median >= 1 !== (side === 'ahead')) return [];
    return [[row.title, found.peer, withInterval(found.ratio, times)]];
  });
  return lines.length
    ? markdownTable([['Work', 'Fastest peer', 'Our rate over theirs'], ...lines])
    : 'None was measured.';
}

export function environmentTable({ environment, rows }: Results): string {
  const dates = [...new Set(rows.map(({ date }) => date))].join(', ');
  return markdownTable([['Part', 'Measured with'], ...Object.entries(environment), ['Date', dates]]);
}
