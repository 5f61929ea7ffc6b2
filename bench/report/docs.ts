import { readFileSync, writeFileSync } from 'node:fs';
import { format, resolveConfig } from 'prettier';
import { ROWS } from '../rows/index.js';
import { drawChart } from './chart.js';
import { paired, readResults, RESULTS_FILE } from './results.js';
import type { Results } from './results.js';
import { environmentTable, figuresTable, peersTable, targetsTable } from './tables.js';

async function writeFormatted(filepath: string, text: string): Promise<void> {
  writeFileSync(filepath, await format(text, { ...(await resolveConfig(filepath)), filepath }));
}

export async function saveResults(results: Results): Promise<void> {
  const rounded = (_key: string, value: unknown): unknown =>
    typeof value === 'number' ? Number(value.toPrecision(5)) : value;
  await writeFormatted(RESULTS_FILE, JSON.stringify(results, rounded));
}

function writeSections(path: string, sections: Record<string, string>): void {
  let page = readFileSync(path, 'utf8');
  for (const [name, text] of Object.entries(sections)) {
    const [start, end] = [`<!-- bench:${name} -->`, `<!-- /bench:${name} -->`];
    const marked = new RegExp(`${start}.*${end}`, 's');
    if (!marked.test(page)) throw new Error(`${path} lacks the markers ${start} and ${end}`);
    page = page.replace(marked, () => [start, text, end].join('\n\n'));
  }
  writeFileSync(path, page);
}

/** Writes the marked sections of both pages, and the chart, from the saved results. */
export function regenerateDocs(): void {
  const results = readResults();
  if (!results) throw new Error(`There is no ${RESULTS_FILE}; run npm run bench first`);
  const { rows } = results;
  writeSections('docs/performance.md', {
    ahead: peersTable(rows, 'ahead'),
    behind: peersTable(rows, 'behind'),
    figures: paired(rows)
      .map(([row, result]) => figuresTable(row, result))
      .join('\n\n'),
    environment: environmentTable(results),
  });
  writeSections('bench/README.md', { targets: targetsTable(ROWS, rows) });
  writeFileSync('docs/performance.svg', `${drawChart(results)}\n`);
}
