// Entry point of the pages that have only figures: suites, sweeps and reproductions.

await drawPlots((await readPageData()).figures);
document.body.dataset.ready = true;
