import { init } from "echarts";
import type { Panel } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";

const PIXELS = { width: 820, names: 250, right: 80, title: 44, row: 26, axis: 40 };
const COLOURS = { ours: "#0072b2", theirs: "#b4bcc4", ink: "#24292f", dots: ["#0072b2", "#e69f00", "#cc3311"] };
const SYMBOLS = ["circle", "diamond", "triangle"];

type Bars = Extract<Panel, { bars: unknown }>["bars"];
type Dots = Extract<Panel, { dots: unknown }>["dots"];

export function svgOf(panels: Panel[]): string {
  let height = 8;
  const parts = panels.map((panel, index) => {
    const rows = "bars" in panel ? panel.bars : panel.dots;
    const top = height;
    height += PIXELS.title + rows.length * PIXELS.row + PIXELS.axis;
    const series = "bars" in panel ? barSeries(panel.bars) : dotSeries(panel.dots);
    return {
      title: { text: `${panel.title}: ${panel.unit}`, top, left: 8, textStyle: { fontSize: 14 } },
      grid: { top: top + PIXELS.title, height: rows.length * PIXELS.row, left: PIXELS.names, right: PIXELS.right },
      xAxis: { gridIndex: index, type: "bars" in panel ? "value" : "log", axisLabel: { hideOverlap: true } },
      yAxis: { gridIndex: index, type: "category", inverse: true, data: rows.map(({ name }) => name) },
      series: series.map((each) => ({ ...each, xAxisIndex: index, yAxisIndex: index })),
    };
  });
  const chart = init(null, null, { renderer: "svg", ssr: true, width: PIXELS.width, height });
  const keys = ["title", "grid", "xAxis", "yAxis", "series"] as const;
  chart.setOption({
    animation: false,
    backgroundColor: "#fff",
    legend: { top: 10, right: 16 },
    ...Object.fromEntries(keys.map((key) => [key, parts.flatMap((part): unknown => part[key])])),
  });
  const svg = chart.renderToSVGString();
  chart.dispose();
  return svg;
}

/** The median as a bar, and a whisker from the lowest run to the highest. */
function barSeries(bars: Bars): object[] {
  const data = bars.map(({ name, median }) => ({
    value: median,
    itemStyle: { color: name.startsWith("Weftlog") ? COLOURS.ours : COLOURS.theirs },
  }));
  const whiskers = bars.map(({ median, lowest, highest }, row) => ({
    type: "line",
    data: [
      [lowest, row],
      { value: [highest, row], label: { show: true, position: "right", formatter: formatCell(median) } },
    ],
    symbol: "rect",
    symbolSize: [1.5, 10],
    showAllSymbol: true,
    color: COLOURS.ink,
    lineStyle: { width: 1.5 },
  }));
  return [{ type: "bar", data, barWidth: 16 }, ...whiskers];
}

function dotSeries(dots: Dots): object[] {
  return Object.keys(dots[0]!.values).map((name, nth) => ({
    type: "scatter",
    name,
    data: dots.map(({ values }) => values[name]),
    symbol: SYMBOLS[nth],
    color: COLOURS.dots[nth],
  }));
}
