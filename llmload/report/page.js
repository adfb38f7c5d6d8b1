const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["resetScale2d", "toImage"]],
  toImageButtonOptions: { format: "png", scale: 2 },
};

async function loadPlotly() {
  if (window.Plotly) return;
  const packed = Uint8Array.from(atob(document.getElementById("plotly").textContent), (c) => c.charCodeAt(0));
  const script = document.createElement("script");
  script.textContent = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  document.head.append(script);
}

// A sweep has hundreds of charts: those of a cell are drawn when it is opened.
async function drawCharts() {
  for (const chart of document.querySelectorAll(".chart")) {
    if (!chart.isConnected || chart.closest("details:not([open])") || chart.drawn === chart.dataset.figure) continue;
    chart.drawn = chart.dataset.figure;
    const { data, layout } = JSON.parse(chart.drawn);
    Plotly.react(chart, data, layout, CONFIG);
    await new Promise((resume) => setTimeout(resume)); // lets the page scroll meanwhile
  }
}

// Charts move to the new content as they are, so that they don't flicker and keep their zoom.
function swap(fresh) {
  const old = document.querySelector("main");
  const scrolled = [...old.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  const [x, y] = [scrollX, scrollY];
  for (const details of fresh.querySelectorAll("details")) details.open = chosen.get(details.id) ?? details.open;
  for (const chart of fresh.querySelectorAll(".chart")) {
    const drawn = document.getElementById(chart.id);
    if (!drawn) continue;
    drawn.dataset.figure = chart.dataset.figure;
    drawn.style.height = chart.style.height;
    chart.replaceWith(drawn);
  }
  for (const gone of old.querySelectorAll(".chart")) Plotly.purge(gone);
  old.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((box, n) => box.scrollTo(...(scrolled[n] ?? [0, 0])));
  scrollTo(x, y);
  drawCharts();
}

async function refresh(last) {
  let fresh;
  try {
    const reply = await fetch(location.href, { cache: "no-store" });
    if (reply.ok) fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
  } catch {
    // The notice says so, and the next try may work.
  }
  document.getElementById("stale").hidden = Boolean(fresh);
  const content = fresh?.innerHTML ?? last;
  setTimeout(refresh, 2000, content);
  if (content !== last) swap(document.adoptNode(fresh));
}

// What the reader opened or closed stays so. The rest follows the run, whose latest cell is open.
const chosen = new Map();
document.addEventListener("click", (event) => {
  const details = event.target.closest?.("summary")?.parentElement;
  if (details) chosen.set(details.id, !details.open);
});

loadPlotly().then(() => {
  drawCharts();
  document.addEventListener("toggle", drawCharts, true);
  if ("live" in document.body.dataset) setTimeout(refresh, 2000);
});
addEventListener("beforeprint", () => {
  document.body.style.setProperty("--width", document.querySelector("main").offsetWidth);
  for (const setup of document.querySelectorAll("main > .setup")) setup.open = true;
});
