// Draws figures with plotly.js, and downloads them as SVG at the text width of a printed page.

const DOWNLOAD_WIDTH_PX = 672; // 7 inches.

/**
 * Loads the embedded plotly.js, and draws each figure that has data into the element whose id is its name.
 * @param {{name: string, data: Object[], layout: Object}[]} figures
 * @returns {Promise<Map<string, HTMLElement>>} The plot elements, by figure name.
 */
async function drawPlots(figures) {
  document.head.append(createHtml("script", {}, await readEmbeddedText("plotly")));
  const plots = new Map();
  for (const { name, data, layout: { height, ...layout } } of figures.filter((figure) => figure.data.length)) {
    const plot = getElement(name).querySelector(".plot");
    plot.style.height = `${height}px`;
    plots.set(name, await Plotly.newPlot(plot, data, layout, { responsive: true, displayModeBar: false, showTips: false }));
    getElement(name).querySelector(".save").onclick = async () => {
      const dataUrl = await Plotly.toImage(plot, { format: "svg", width: DOWNLOAD_WIDTH_PX, height });
      downloadSvg(name, decodeURIComponent(dataUrl.slice(dataUrl.indexOf(",") + 1)));
    };
  }
  return plots;
}
