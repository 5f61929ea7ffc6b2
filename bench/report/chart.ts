import { init } from 'echarts';
import { isPeer } from '../rows/row.js';
import { paired } from './results.js';
import type { Results } from './results.js';
import { medianOf } from './statistics.js';
import { figure } from './tables.js';

const WIDTH = 960;
const HEADING = 44;
const PANEL_MARGIN = 44;
const BAR = 20;
const [OURS, PEERS] = ['#d9541e', '#8b96a5'];

/** A panel of bars for each row that compares our rate with a peer's, in two columns. Each panel has its own scale, from zero. */
export function drawChart(results: Results): string {
  const bottoms = [HEADING, HEADING];
  const panels = paired(results.rows)
    .filter(([row]) => !row.metrics && row.entries.some(isPeer))
    .map(([row, result]) => {
      const { title } = row;
      const shown = ['ours', ...row.entries.filter(isPeer).map(({ id }) => id)];
      const entries = shown.flatMap((name) => result.entries.filter(({ id }) => id === name));
      const top = Math.min(...bottoms);
      const column = bottoms.indexOf(top);
      bottoms[column] = top + PANEL_MARGIN + BAR * entries.length;
      return { title, entries, top, left: (column * WIDTH) / 2 + 12 };
    });

  const chart = init(null, null, { renderer: 'svg', ssr: true, width: WIDTH, height: Math.max(...bottoms) });
  chart.setOption({
    animation: false,
    backgroundColor: '#fff',
    title: [
      { text: 'Messages a second (longer is better)', left: 12, top: 6 },
      ...panels.map(({ title, top, left }) => ({ text: title, top, left, textStyle: { fontSize: 13 } })),
    ],
    grid: panels.map(({ entries, top, left }) => ({
      top: top + 26,
      left: left + 150,
      width: WIDTH / 2 - 230,
      height: BAR * entries.length,
    })),
    xAxis: panels.map((_, gridIndex) => ({ gridIndex, type: 'value', show: false, min: 0, max: 'dataMax' })),
    yAxis: panels.map(({ entries }, gridIndex) => ({
      gridIndex,
      type: 'category',
      inverse: true,
      axisLabel: { interval: 0 },
      data: entries.map(({ id }) => id),
    })),
    series: panels.map(({ entries }, index) => ({
      type: 'bar',
      xAxisIndex: index,
      yAxisIndex: index,
      silent: true,
      label: { show: true, position: 'right', formatter: ({ value }: { value: number }) => figure(value) },
      data: entries.map((entry) => ({
        value: medianOf(entry, 'rate'),
        itemStyle: { color: entry.id.startsWith('ours') ? OURS : PEERS },
      })),
    })),
  });
  const svg = chart.renderToSVGString();
  chart.dispose();
  return svg;
}
